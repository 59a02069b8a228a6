#include "capture/segment.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>

#include "capture/graphed_replay.h"
#include "capture/recorder.h"
#include "core/collector.h"

namespace fulmen::capture {
namespace {

// An error surfaces in a later call than its cause, so it names that.
template <typename Body, typename Culprit>
void blaming(const Body& body, const Culprit& culprit) {
  try {
    body();
  } catch (c10::Error& error) {
    error.add_context("compile had put off the failing call: " + culprit().describe());
    throw;
  }
}

// For each call, the slots that no later call uses.
std::vector<std::vector<int>> last_uses(const Pending& pending) {
  std::vector<bool> is_used_later(pending.slots.size());
  std::vector<std::vector<int>> last(pending.calls.size());
  for (size_t index = last.size(); index-- > 0;) {
    for (const auto* slots : {&pending.calls[index]->operands, &pending.calls[index]->result_slots}) {
      for (const int slot : *slots) {
        if (!is_used_later[slot]) last[index].push_back(slot);
        is_used_later[slot] = true;
      }
    }
  }
  return last;
}

// Runs each call through `run`, and frees each result that is not wanted after `retire` has seen it.
template <typename Run, typename Retire>
void run_calls(Pending& pending, Napi::Env env, const Run& run, const Retire& retire) {
  const KeepModes outer;
  const auto last = last_uses(pending);
  for (size_t index = 0; index < pending.calls.size(); ++index) {
    const Call& call = *pending.calls[index];
    Stack stack = fill_in(pending.arguments[index], call.operands, pending.tensors);
    call.modes.apply();
    const RetryWhenOutOfMemory retry(env);
    blaming([&] { run(static_cast<int>(index), stack); }, [&]() -> const Call& { return call; });

    if (call.callee.kind == Callee::Kind::kRead) pending.reads.emplace_back(stack[0].toScalar());
    size_t next = 0;
    for_each_tensor(stack, [&](const at::Tensor& result) {
      const int slot = call.result_slots.at(next++);
      if (std::exchange(pending.slots[slot].is_placeholder, false)) pending.tensors[slot] = result;
    });
    for (const int slot : last[index]) {
      if (pending.slots[slot].is_input || pending.slots[slot].is_wanted) continue;
      retire(slot);
      pending.tensors[slot].reset();
    }
  }
}

int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

// Whether `node` copies more of an input's storage than the input, as `slice_scatter` does with a view. The
// guards say nothing of that memory, so a later input may not have it.
bool copies_outer_storage(const Program& program, const Node& node) {
  const std::string& name = node.op.schema().name();
  if (!name.ends_with("_scatter") && name != "aten::copy" && name != "aten::_foreach_copy") return false;
  return std::ranges::any_of(node.results, [&](int result) {
    const Geometry& geometry = program.values[result].geometry;
    const size_t bytes = program.buffers[program.values[result].buffer].bytes;
    const auto is_source = [&](int operand) {
      const Buffer& buffer = program.buffers[program.values[operand].buffer];
      return buffer.kind == Buffer::Kind::kInput && buffer.bytes == bytes;
    };
    const size_t spanned =
        at::detail::computeStorageNbytes(geometry.sizes, geometry.strides, c10::elementSize(geometry.dtype));
    return spanned < bytes && std::ranges::any_of(node.operands, is_source);
  });
}

}  // namespace

void run_eagerly(Pending& pending, Napi::Env env) {
  const auto run = [&](int index, Stack& stack) {
    const Callee& callee = pending.calls[index]->callee;
    callee.run(callee, stack);
  };
  run_calls(pending, env, run, [](int /*slot*/) {});
}

// One eager run of the calls, from which it fills in a segment.
class Segment::Recording {
 public:
  Recording(Pending& pending, Segment& segment) : pending_(pending), segment_(segment) {
    // The call that ended the segment may have added inputs of its own.
    size_t count = 0;
    for (const Call* call : pending.calls) count += call->inputs.size() + call->placeholders.size();
    segment.outputs_.resize(count);
    nodes_.resize(count);
    versions_.resize(count);
    for (size_t slot = 0; slot < count; ++slot) {
      if (!pending.slots[slot].is_input) continue;
      recorder_.add_input(pending.tensors[slot], static_cast<int>(slot));
      versions_[slot] = version_of(pending.tensors[slot]);
    }
  }

  std::string run(ReplayOptions options, Napi::Env env) {
    run_calls(
        pending_, env, [&](int index, Stack& stack) { run_call(index, stack); },
        [&](int slot) { nodes_[slot] = node_of(pending_.tensors[slot]); });
    if (!refusal_.empty()) return refusal_;
    for (size_t slot = 0; slot < versions_.size(); ++slot) {
      if (pending_.slots[slot].is_input && version_of(pending_.tensors[slot]) != versions_[slot])
        segment_.written_.push_back(static_cast<int>(slot));
    }
    segment_.replay_ = make_replay(recorder_.finish(), options);
    return "";
  }

 private:
  void run_call(int index, Stack& stack) {
    const Call& call = *pending_.calls[index];
    if (call.callee.kind == Callee::Kind::kBackward) {
      run_backward(index, stack);
    } else {
      const size_t nodes = recorder_.program().nodes.size();
      const std::vector<int64_t> versions = versions_of(call.operands);
      recorder_.record(index, call.callee, stack);
      if (recorder_.program().nodes.size() == nodes + 1)
        recorder_.program().nodes.back().numbers = call.numbers;
      check_nodes_from(nodes);
      if (call.makes_graph) note_rewritten(call.operands, versions);
      describe_results(index, stack);
    }
    if (refusal_.empty() && !recorder_.obstacle().empty())
      refusal_ = std::string(call.callee.name) + " " + recorder_.obstacle() + call.site;
  }

  void check_nodes_from(size_t first) {
    const Program& program = recorder_.program();
    for (size_t i = first; i < program.nodes.size() && recorder_.obstacle().empty(); ++i) {
      if (copies_outer_storage(program, program.nodes[i]))
        recorder_.refuse("copies all the storage of a view from outside the step");
    }
  }

  std::vector<int64_t> versions_of(const std::vector<int>& slots) const {
    std::vector<int64_t> versions;
    versions.reserve(slots.size());
    for (const int slot : slots) versions.push_back(version_of(pending_.tensors[slot]));
    return versions;
  }

  int buffer_of(int value) { return recorder_.program().values[value].buffer; }

  // A differentiable write in place changes the history of all that shares the memory.
  void note_rewritten(const std::vector<int>& operands, const std::vector<int64_t>& versions) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const at::Tensor& operand = pending_.tensors[operands[i]];
      const int value = version_of(operand) == versions[i] ? -1 : recorder_.value_of(operand);
      if (value >= 0) rewritten_.insert(buffer_of(value));
    }
  }

  void describe_results(int index, const Stack& results) {
    const Call& call = *pending_.calls[index];
    size_t next = 0;
    for_each_tensor(results, [&](const at::Tensor& result) {
      const int slot = call.result_slots.at(next++);
      if (!pending_.slots[slot].is_placeholder) return;
      Output& output = segment_.outputs_[slot];
      output = {.call = index, .value = recorder_.value_of(result), .is_inference = result.is_inference()};
      if (output.value < 0 || !Geometry(pending_.tensors[slot]).is_like(result))
        return recorder_.refuse("gave a result unlike that of its first run");
      const auto is_parent = [&](int operand) {
        const at::Tensor& tensor = pending_.tensors[operand];
        return tensor.is_alias_of(result) && tensor.dtype() == result.dtype();
      };
      if (const auto parent = std::ranges::find_if(call.operands, is_parent); parent != call.operands.end()) {
        output.parent = *parent;
        output.distance = result.storage_offset() - pending_.tensors[*parent].storage_offset();
        output.is_view = result.is_view();
      } else {
        check_own(output.value);
      }
    });
  }

  // Only memory that a run takes can become a new tensor's.
  void check_own(int value) {
    const auto& buffers = recorder_.program().buffers;
    if (value < 0 || buffers[buffer_of(value)].kind == Buffer::Kind::kInput ||
        buffers[buffer_of(value)].constant)
      recorder_.refuse("gives a tensor over memory that is not its own");
  }

  void run_backward(int index, Stack& stack) {
    const std::vector<at::Tensor>& leaves = pending_.leaves;
    stack[0].toTensor().grad_fn();  // Brings the node of a view up to date, as the pass itself would.
    describe_histories(stack[0].toTensor());
    std::vector<at::Tensor> before;
    before.reserve(leaves.size());
    for (const at::Tensor& leaf : leaves) before.push_back(leaf.grad());
    {
      const MutedAccumulators muted(leaves);
      recorder_.record(index, pending_.calls[index]->callee, stack);
    }
    for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      if (leaves[leaf].grad().is_same(before[leaf])) continue;
      check_own(
          segment_.gradients_.emplace_back(Gradient{leaf, recorder_.value_of(leaves[leaf].grad())}).value);
    }
  }

  void describe_histories(const at::Tensor& root) {
    std::vector<GraphNode> nodes{node_of(root)};
    for (size_t slot = 0; slot < nodes_.size(); ++slot) {
      const bool is_live = !pending_.slots[slot].is_input && pending_.tensors[slot].defined();
      nodes.push_back(is_live ? node_of(pending_.tensors[slot]) : std::move(nodes_[slot]));
    }
    const auto histories = histories_of(nodes, pending_.leaves, saving_);
    segment_.reached_leaves_ =
        histories[0] ? histories[0]->leaves : std::vector<bool>(pending_.leaves.size());
    for (size_t slot = 0; slot < nodes_.size(); ++slot) {
      Output& output = segment_.outputs_[slot];
      if (output.value < 0) continue;
      output.history = histories[slot + 1];
      if (output.history ? output.history->is_usable : rewritten_.contains(buffer_of(output.value)))
        segment_.usable_.push_back(static_cast<int>(slot));
    }
  }

  Pending& pending_;
  Segment& segment_;
  Recorder recorder_;
  SavingNodes saving_;
  std::vector<GraphNode> nodes_;       // Of the slots that have been freed.
  std::vector<int64_t> versions_;      // Of the inputs, at the start.
  std::unordered_set<int> rewritten_;  // Buffers.
  std::string refusal_;
};

Segment::Recorded Segment::record(Pending& pending, ReplayOptions options, Napi::Env env) {
  auto segment = std::make_unique<Segment>();
  Recorded recorded{.segment = nullptr,
                    .refusal = Recording(pending, *segment).run(options, env),
                    .reached_leaves = segment->reached_leaves_};
  if (recorded.refusal.empty()) recorded.segment = std::move(segment);
  return recorded;
}

const Call* Segment::find_usable_graph(const Pending& pending) const {
  const auto found = std::ranges::find_if(usable_, [&](int slot) { return pending.slots[slot].is_wanted; });
  return found == usable_.end() ? nullptr : pending.calls[outputs_[*found].call];
}

void Segment::replay(Pending& pending, Napi::Env env) {
  Replay& replay = *replay_;
  const auto clear = c10::make_scope_exit([&] { replay.clear(); });
  const auto is_output = [&](size_t slot) {
    return pending.slots[slot].is_wanted && outputs_[slot].value >= 0;
  };
  for (size_t slot = 0; slot < outputs_.size(); ++slot) {
    if (is_output(slot)) replay.keep(outputs_[slot].value);
  }
  for (const Gradient& gradient : gradients_) replay.keep(gradient.value);
  for (const int slot : written_) pending.tensors[slot].unsafeGetTensorImpl()->bump_version();

  blaming(
      [&] { replay.run({pending.tensors, pending.arguments, pending.reads, [env] { collect_all(env); }}); },
      [&]() -> const Call& { return *pending.calls[replay.current_node().call]; });

  for (const auto& [leaf, value] : gradients_)
    pending.leaves[leaf].mutable_grad() =
        replay.program().values[value].geometry.over(replay.storage_of(value));
  const Leaves leaves = pending.ends_with_backward()
                            ? std::make_shared<const std::vector<at::Tensor>>(pending.leaves)
                            : nullptr;
  std::vector<int> chain;
  for (size_t slot = 0; slot < outputs_.size(); ++slot) {
    if (!is_output(slot)) continue;
    // A list and not recursion, because a chain of views can be deeper than the stack.
    for (int link = static_cast<int>(slot); link >= 0 && pending.slots[link].is_placeholder;
         link = outputs_[link].parent)
      chain.push_back(link);
    for (; !chain.empty(); chain.pop_back()) expose(chain.back(), pending, leaves);
  }
}

// Makes the tensor of `slot`, whose parent has its own already.
void Segment::expose(int slot, Pending& pending, const Leaves& leaves) {
  at::Tensor& tensor = pending.tensors[slot];
  Replay& replay = *replay_;
  const Output& output = outputs_[slot];
  const Geometry& geometry = replay.program().values[output.value].geometry;

  if (output.parent < 0) {
    tensor = geometry.over(replay.storage_of(output.value), output.is_inference);
  } else {
    const at::Tensor& parent = pending.tensors[output.parent];
    const int64_t offset = parent.storage_offset() + output.distance;
    if (output.is_view && !output.history) {
      const KeepModes outer;
      pending.calls[output.call]->modes.apply();
      tensor = parent.as_strided(geometry.sizes, geometry.strides, offset);
    } else {
      tensor = geometry.over(parent.storage(), output.is_inference);
      c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
      own.set_storage_offset(offset);
      if (!output.is_inference && !parent.is_inference())
        own.set_version_counter(parent.unsafeGetTensorImpl()->version_counter());
    }
  }
  if (output.history) attach_spent_graph(tensor, output.history, leaves);
  pending.slots[slot].is_placeholder = false;
}

}  // namespace fulmen::capture
