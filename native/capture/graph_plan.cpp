#include "capture/graph_plan.h"

#include <bit>
#include <cstring>

#include "core/schemas.h"

namespace fulmen::capture {
namespace {

// Costs are counted in small copies. A node that is dispatched, allocates and launches costs at least two.
constexpr size_t kCostOfNode = 2;
constexpr size_t kCostOfLaunch = 4;
constexpr size_t kBytesPerCost = size_t{4} << 20;
constexpr size_t kMinNodes = 8;

bool is_named(const Node& node, std::initializer_list<std::string_view> parts) {
  return has_any(node.op.schema().name(), parts);
}

// These wait for the GPU, or call libraries that keep plans and state of their own.
bool is_unfit_for_graphs(const Node& node) {
  if (is_named(node, {"linalg_vector_norm", "linalg_cross"})) return false;
  return node.is_read || std::ranges::any_of(node.arguments, std::mem_fn(&c10::IValue::isGenerator)) ||
         is_named(node, {"linalg", "fft", "cholesky", "triangular_solve", "geqrf", "ormqr", "_cudnn_rnn",
                         "ctc_loss", "histc", "_fused_moving_avg"});
}

// Whether a number on the host becomes an argument of the node's kernel. `where` copies it to the GPU
// instead.
bool takes_scalars(const Node& node) {
  return node.op.hasTag(at::Tag::pointwise) && !is_named(node, {"where"});
}

}  // namespace

GraphPlanner::GraphPlanner(const Program& program) : program_(program), uses_(program.buffers.size()) {
  for (const Node& node : program.nodes) note_uses(node);
  for (const Node& node : program.nodes) can_capture_.push_back(can_capture(node));
}

void GraphPlanner::note_uses(const Node& node) {
  for (const auto* values : {&node.operands, &node.results}) {
    for (const int index : *values) {
      const auto& [buffer, geometry, requires_grad, is_wrapped_number] = program_.values[index];
      Use& use = uses_[buffer];
      use.is_used = true;
      use.has_floats |= !c10::isIntegralType(geometry.dtype, /*includeBool=*/true);
      use.is_scalar &= is_wrapped_number && program_.buffers[buffer].bytes <= sizeof(int64_t);
      if (std::ranges::count(geometry.sizes, 0) > 0) continue;
      int64_t last = geometry.offset;
      for (size_t dim = 0; dim < geometry.sizes.size(); ++dim)
        last += (geometry.sizes[dim] - 1) * geometry.strides[dim];
      const auto item = static_cast<int64_t>(c10::elementSize(geometry.dtype));
      use.start = std::min(use.start, geometry.offset * item);
      use.end = std::max(use.end, (last + 1) * item);
    }
  }

  // The schemas of batch norm do not say that it writes its running statistics.
  const bool hides_writes = is_named(node, {"batch_norm"});
  size_t next = 0;
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const c10::Argument& parameter = node.op.schema().arguments()[i];
    const bool writes = is_written(parameter) || (hides_writes && parameter.name().starts_with("running_"));
    for_each_tensor(node.arguments[i], [&](const at::Tensor& /*blank*/) {
      uses_[program_.values[node.operands[next++]].buffer].is_written |= writes;
    });
  }

  if (!is_named(node, {"efficient_attention"})) return;
  for (const int buffer : node.creates) uses_[buffer].is_seed = program_.buffers[buffer].device.is_cpu();
}

bool GraphPlanner::touches(const Node& node, c10::function_ref<bool(int buffer)> test) const {
  const auto passes = [&](int value) { return test(program_.values[value].buffer); };
  return std::ranges::any_of(node.operands, passes) || std::ranges::any_of(node.results, passes);
}

bool GraphPlanner::can_capture(const Node& node) const {
  const auto is_on_gpu = [&](int buffer) { return !program_.buffers[buffer].device.is_cpu(); };
  const auto needs_host = [&](int buffer) {
    if (is_on_gpu(buffer) || uses_[buffer].is_seed) return false;
    const Buffer& own = program_.buffers[buffer];
    const bool is_number = own.constant || (own.kind == Buffer::Kind::kInput && uses_[buffer].is_scalar);
    return !is_number || !takes_scalars(node);
  };
  return touches(node, is_on_gpu) && !touches(node, needs_host) && !is_unfit_for_graphs(node);
}

void GraphPlanner::exclude(const c10::OperatorHandle& op) {
  for (size_t node = 0; node < can_capture_.size(); ++node) {
    if (program_.nodes[node].op == op) can_capture_[node] = false;
  }
}

// Every run gives the same facts in the same order.
void GraphPlanner::observe(const Circumstances& now) {
  using enum Fact::Kind;
  next_fact_ = 0;
  is_settled_ = true;
  for (int buffer = 0; buffer < std::ssize(uses_); ++buffer) {
    const Buffer& own = program_.buffers[buffer];
    const Use& use = uses_[buffer];
    if (!use.is_used) continue;
    if (own.kind != Buffer::Kind::kInput) {
      if (!own.device.is_cpu() || use.is_seed) note(kKept, buffer, static_cast<int64_t>(now.is_kept(buffer)));
    } else if (own.device.is_cpu()) {
      if (!use.is_scalar) continue;
      int64_t bits = 0;
      std::memcpy(&bits, now.address_of(buffer), own.bytes);
      note(kScalar, buffer, bits);
    } else if (use.start < use.end) {
      const int64_t address = reinterpret_cast<intptr_t>(now.address_of(buffer)) + use.start;
      note(kAddress, buffer, address);
      // Kernels choose their loads, and so the order of their sums, by alignment.
      if (use.has_floats) note(kMisalignment, buffer, address % kAlignment);
    }
  }
  for (int index = 0; index < std::ssize(program_.nodes); ++index) {
    const Node& node = program_.nodes[index];
    for (const int position : node.numbers) note_numbers(index, now.calls[node.call][position]);
  }
}

// The tape lets only these three kinds of argument change, and a list keeps its length.
void GraphPlanner::note_numbers(int node, const c10::IValue& argument) {
  if (argument.isInt()) note(Fact::Kind::kNumber, node, argument.toInt());
  if (argument.isDouble()) note(Fact::Kind::kNumber, node, std::bit_cast<int64_t>(argument.toDouble()));
  if (!argument.isList()) return;
  for (const c10::IValue& item : argument.toListRef()) note_numbers(node, item);
}

void GraphPlanner::note(Fact::Kind kind, int subject, int64_t value) {
  if (next_fact_ == facts_.size()) facts_.push_back({kind, subject, value});
  Fact& fact = facts_[next_fact_++];
  if (std::exchange(fact.value, value) == value || fact.varies()) return;
  ++fact.changes;
  is_settled_ &= fact.varies();
}

bool GraphPlanner::admits(const GraphPlan& plan) const {
  return std::ranges::all_of(
      plan.assumptions, [&](const auto& assumed) { return facts_[assumed.fact].value == assumed.value; });
}

std::optional<GraphPlan> GraphPlanner::plan() const {
  using enum Fact::Kind;
  GraphPlan plan;
  plan.is_captured = can_capture_;
  std::vector<bool> is_changing_scalar(uses_.size());
  for (const Fact& fact : facts_) {
    if (fact.kind == kKept && (fact.varies() || fact.value != 0)) plan.retained.push_back(fact.subject);
    if (!fact.varies()) continue;
    if (fact.kind == kMisalignment) return std::nullopt;
    if (fact.kind == kScalar) is_changing_scalar[fact.subject] = true;
    if (fact.kind == kNumber) plan.is_captured[fact.subject] = false;
    if (fact.kind != kAddress) continue;
    const Use& use = uses_[fact.subject];
    plan.staged.push_back(
        {fact.subject, use.start, static_cast<size_t>(use.end - use.start), use.is_written});
  }

  const auto is_seed = [&](int buffer) { return uses_[buffer].is_seed; };
  if (std::ranges::any_of(plan.retained, is_seed)) return std::nullopt;
  for (size_t index = 0; index < program_.nodes.size(); ++index) {
    const Node& node = program_.nodes[index];
    // A number on the GPU would round otherwise: dividing by one on the host multiplies by its reciprocal.
    if (touches(node, [&](int buffer) -> bool { return is_changing_scalar[buffer]; }))
      plan.is_captured[index] = false;
    if (!plan.is_captured[index] && touches(node, is_seed)) return std::nullopt;
  }

  for (size_t index = 0; index < facts_.size(); ++index) {
    const Fact& fact = facts_[index];
    if (!fact.varies() && (fact.kind != kKept || fact.value == 0))
      plan.assumptions.push_back({index, fact.value});
  }
  if (!pays(plan)) return std::nullopt;
  plan.bytes = peak_bytes(plan);
  return plan;
}

bool GraphPlanner::pays(const GraphPlan& plan) const {
  const auto cost_of_copy = [](size_t bytes) { return 1 + (bytes / kBytesPerCost); };
  size_t nodes = 0;
  size_t cost = 0;
  for (size_t index = 0; index < program_.nodes.size(); ++index) {
    if (plan.is_captured[index]) {
      ++nodes;
      if (index == 0 || !plan.is_captured[index - 1]) cost += kCostOfLaunch;
    } else {
      for (const int buffer : program_.nodes[index].creates)
        cost += cost_of_copy(program_.buffers[buffer].bytes);
    }
  }
  for (const auto& input : plan.staged) cost += cost_of_copy(input.bytes) * (input.is_written ? 2 : 1);
  for (const int buffer : plan.retained) cost += cost_of_copy(program_.buffers[buffer].bytes);
  return nodes >= kMinNodes && nodes * kCostOfNode > cost;
}

size_t GraphPlanner::peak_bytes(const GraphPlan& plan) const {
  size_t held = 0;
  for (const auto& input : plan.staged) held += input.bytes;
  size_t peak = held;
  for (const Node& node : program_.nodes) {
    for (const int buffer : node.creates) held += program_.buffers[buffer].bytes;
    peak = std::max(peak, held);
    for (const int buffer : node.frees) {
      if (!std::ranges::binary_search(plan.retained, buffer)) held -= program_.buffers[buffer].bytes;
    }
  }
  return peak;
}

}  // namespace fulmen::capture
