// Compiled steps. JavaScript runs in full each time, and each of its calls is compared with the tape.
//
// While the calls follow a path that has a program, they are put off and give placeholders. When values are
// needed, as by the backward pass, the program is replayed. When a call leaves the path, those before it run
// eagerly with autograd, so nothing is ever undone. A new path runs eagerly the first time, and is recorded
// the second.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <unordered_map>
#include <unordered_set>

#include "capture/inspection.h"
#include "capture/recorder.h"
#include "capture/segment.h"
#include "core/collector.h"
#include "core/exports.h"

namespace fulmen::capture {
namespace {

using Kind = Callee::Kind;

// Placeholders for this much are worth a minor collection, which finds those that JavaScript has dropped.
constexpr size_t kBytesWorthCollecting = size_t{4} << 20;
// More variants of a call than a short batch and a branch explain.
constexpr int kSuspiciousVariants = 4;
constexpr int kMaxMisses = 8;
constexpr size_t kMaxCountedSteps = 4096;

constexpr std::string_view kEndOfStep = "end";
constexpr const char* kNoRoom = "there is no room for more programs";

// Why a segment that has a graph must run eagerly when the addon's `function` needs it.
std::string explain_break(std::string_view function) {
  static const std::unordered_map<std::string_view, std::string_view> spellings = {
      {"item", "item()"},
      {"readBytes", "tolist() or another read of a tensor"},
      {"addGradHook", "registerHook()"},
      {"recordFunction", "an autograd.Function"},
      {"checkpoint", "torch.checkpoint()"},
      {"gradients", "autograd.grad()"},
      {"setSeed", "manualSeed()"},
      {"setRequiresGrad", "setting requiresGrad"},
      {"takeAllReads", "reading the logged metrics"},
  };
  if (function == kEndOfStep) return "the step builds a graph and runs no backward pass";
  if (function == "backward") return "backward() has options, or starts outside the step";
  const auto found = spellings.find(function);
  return std::string(found == spellings.end() ? function : found->second) + " comes before the backward pass";
}

int process_settings() {
  return (at::get_num_threads() * 2) + static_cast<int>(at::globalContext().deterministicAlgorithms());
}

// One stream of steps, such as a run's training steps, with its tape and programs.
class Session final : public Deferrer {
 public:
  Session(Instance& instance, ReplayOptions options) : instance_(instance), options_(options) {}

  static Session* of(Instance& instance) { return static_cast<Session*>(instance.deferrer); }

  void begin_step() {
    TORCH_CHECK(instance_.deferrer == nullptr, "A compiled step is running already.");
    if (tape_.start_step()) replayed_steps_.clear();
    if (options_.own_kernels) use_own_kernels(true);
    step_ = {};
    pending_.reads.clear();
    start_segment();
    instance_.deferrer = this;
    instance_.tensors.journal = &journal_;
  }

  // Gives nothing if the step was replayed, or else why not. That is empty for one that is merely new.
  std::optional<std::string> end_step() {
    const auto stop_kernels = c10::make_scope_exit([&] {
      if (options_.own_kernels) use_own_kernels(false);
    });
    if (instance_.deferrer == this) settle(kEndOfStep, true);
    detach();
    if (step_.is_eager || step_.programs == 0) return step_.reason;
    if (replayed_steps_.size() < kMaxCountedSteps) replayed_steps_.insert(step_.programs);
    return std::nullopt;
  }

  // How many different steps have been replayed, and are still on the tape.
  size_t count_programs() const { return replayed_steps_.size(); }

  std::vector<at::Scalar> take_reads() { return std::exchange(pending_.reads, {}); }

  void call(const Callee& callee, Stack& stack) {
    safely([&] {
      if (callee.kind == Kind::kBackward && !prepare_backward(stack)) return run_now(callee, stack);
      describe(callee, stack);
      Call* const known = tape_.find(*cursor_, request_);
      if (known == nullptr) {
        trace(callee, stack);
      } else if (!known->obstacle.empty()) {
        break_at(*known);
        run_now(callee, stack);
      } else if (is_deferring_ && known->open_endings > 0) {
        defer(*known, stack);
      } else {
        catch_up();
        run_now(callee, stack);
        follow(*known, stack);
      }
      current_ = nullptr;
      if (cursor_->callee.kind == Kind::kBackward) end_segment(true);
    });
  }

  void settle(const char* function) override { settle(function, false); }

  // A collection is safe only if the caller holds the owners of all the handles that it is about to use.
  void settle(std::string_view function, bool may_collect) {
    safely([&] {
      if (!cursor_->follows_graph) return end_segment(may_collect);
      stop(function, [&] { return explain_break(function); }, may_collect);
    });
  }

  bool is_result(const at::Tensor& tensor) const {
    const auto found = slots_.find(tensor.unsafeGetTensorImpl());
    return found != slots_.end() && !pending_.slots[found->second].is_input;
  }

  bool is_in_input(const at::Tensor& tensor) const {
    return tensor.has_storage() && storages_.count(tensor.storage().unsafeGetStorageImpl()) > 0;
  }

  void with_graphs(const std::vector<at::Tensor>& outputs, GraphUser use) {
    if (pending_.calls.empty() || !is_deferring_) return use(outputs);
    graph_users_.emplace_back(outputs, std::move(use));
  }

 private:
  struct Step {
    bool is_eager = false;
    std::string reason;
    size_t programs = 0;  // A hash of those that were replayed.
  };

  // A call that fails may be caught, so the rest of the step runs eagerly.
  template <typename Body>
  void safely(const Body& body) {
    try {
      body();
    } catch (...) {
      if (held_.empty()) find_held();
      publish();
      step_.is_eager = true;
      detach();
      throw;
    }
  }

  void detach() {
    start_segment();
    instance_.deferrer = nullptr;
    instance_.tensors.journal = nullptr;
  }

  void start_segment() {
    cursor_ = &tape_.root();
    current_ = nullptr;
    is_deferring_ = true;
    pending_.calls.clear();
    pending_.arguments.clear();
    pending_.slots.clear();
    pending_.tensors.clear();
    pending_.leaves.clear();
    if (!slots_.empty()) slots_.clear();
    if (!storages_.empty()) storages_.clear();
    traced_.clear();
    journal_.clear();
    graph_users_.clear();
  }

  void run_now(const Callee& callee, Stack& stack) {
    const Immediately immediately(instance_);
    const RetryWhenOutOfMemory retry(instance_.env);
    callee.run(callee, stack);
  }

  // The gradients that the leaves have so far join the arguments. Gives false if the pass must run eagerly.
  bool prepare_backward(Stack& stack) {
    const char* obstacle = nullptr;
    if (!is_result(stack[0].toTensor())) {
      settle("backward");
      return false;
    }
    if (std::ranges::any_of(pending_.leaves, has_hooks)) obstacle = "a parameter has a gradient hook";
    if (torch::autograd::AnomalyMode::is_enabled()) obstacle = "anomaly detection is on";
    if (obstacle != nullptr) {
      describe_operands(stack);
      stop(obstacle, [&] { return obstacle; }, true);
      return false;
    }
    for (const at::Tensor& leaf : pending_.leaves)
      stack.push_back(leaf.grad().defined() ? c10::IValue(leaf.grad()) : c10::IValue());
    return true;
  }

  void describe(const Callee& callee, Stack& stack) {
    if (cursor_ == &tape_.root()) request_.settings = process_settings();
    request_.callee = &callee;
    request_.modes = Modes::current();
    describe_operands(stack);
  }

  void describe_operands(Stack& stack) {
    request_.arguments = current_ = &stack;
    request_.operands.clear();
    request_.inputs.clear();
    for_each_tensor(stack, [&](const at::Tensor& tensor) {
      const auto [entry, is_new] = slots_.emplace(tensor.unsafeGetTensorImpl(), next_slot());
      request_.operands.push_back(entry->second);
      if (is_new) add_input(tensor);
    });
  }

  int next_slot() const { return static_cast<int>(pending_.slots.size()); }

  void add_input(const at::Tensor& tensor) {
    Alias alias{next_slot(), 0};
    if (is_plain(tensor)) {
      alias.slot = storages_.emplace(tensor.storage().unsafeGetStorageImpl(), alias.slot).first->second;
      if (alias.slot != next_slot())
        alias.distance = byte_offset(tensor) - byte_offset(pending_.tensors[alias.slot]);
    }
    request_.inputs.push_back({&tensor, alias});
    pending_.slots.push_back({.is_input = true, .is_placeholder = false});
    pending_.tensors.push_back(tensor);
    if (tensor.requires_grad() && !has_history(tensor)) pending_.leaves.push_back(tensor);
  }

  void defer(Call& call, Stack& stack) {
    if (!std::exchange(call.has_site, true)) call.site = find_site();
    pending_.calls.push_back(&call);
    pending_.arguments.push_back(std::move(stack));
    for (const at::Tensor& placeholder : call.placeholders) {
      slots_.emplace(placeholder.unsafeGetTensorImpl(), next_slot());
      pending_.slots.push_back({.is_input = false, .is_placeholder = true});
      pending_.tensors.push_back(placeholder);
    }
    stack = fill_in(call.results, call.result_slots, pending_.tensors);
    cursor_ = &call;
  }

  // Gives slots to the results of a call that has run.
  void follow(Call& call, const Stack& results) {
    for_each_tensor(results, [&](const at::Tensor& result) {
      if (!slots_.emplace(result.unsafeGetTensorImpl(), next_slot()).second) return;
      pending_.slots.push_back({.is_input = false, .is_placeholder = false});
      pending_.tensors.emplace_back();
      traced_.emplace_back(result.getIntrusivePtr());
    });
    cursor_ = &call;
  }

  // Runs a call that the tape does not have, and adds it.
  void trace(const Callee& callee, Stack& stack) {
    const std::string name(callee.name);
    const auto is_odd = [](const Request::Input& input) { return !is_plain(*input.tensor); };
    if (const auto odd = std::ranges::find_if(request_.inputs, is_odd); odd != request_.inputs.end()) {
      const at::Device device = odd->tensor->device();
      const auto explain = [&] {
        return name + (device.is_cpu()
                           ? " gets a tensor that is sparse, conjugated or sharded"
                           : " gets a tensor on " + device.str() + ", and only the CPU is compiled");
      };
      stop("odd input", explain, true);
      return run_now(callee, stack);
    }
    const bool varies = Tape::count_variants(*cursor_, callee) >= kSuspiciousVariants;
    const auto explain = [&] {
      return varies ? "the shapes or numbers given to " + name + " keep changing" : kNoRoom;
    };
    if (!tape_.has_room_for(*cursor_, callee)) {
      stop("no room", explain, true);
      return run_now(callee, stack);
    }
    if (varies) note_eager(explain() + find_site());

    auto made = std::make_unique<Call>(request_);
    const bool extends_graph = std::ranges::any_of(request_.operands, [&](int slot) {
      return pending_.slots[slot].is_input && has_history(pending_.tensors[slot]);
    });
    catch_up();
    {
      const Immediately immediately(instance_);
      const RetryWhenOutOfMemory retry(instance_.env);
      inspect(*made, stack, [&](const at::Tensor& tensor) { return is_in_input(tensor); });
    }
    if (made->makes_graph && extends_graph && made->obstacle.empty())
      made->obstacle = "adds to a graph that was built earlier";
    Call& call = tape_.add(*cursor_, std::move(made));
    if (!call.obstacle.empty()) {
      call.site = find_site();
      return break_at(call);
    }
    const int first = next_slot();
    follow(call, stack);
    if (callee.kind != Kind::kRead) call.results = blank_out(stack);
    for_each_tensor(stack, [&](const at::Tensor& result) {
      const int slot = call.result_slots.emplace_back(slots_.at(result.unsafeGetTensorImpl()));
      if (slot == first + std::ssize(call.placeholders)) call.placeholders.push_back(placeholder_for(result));
    });
  }

  // Ends the segment before a call that cannot be put off.
  void break_at(const Call& call) {
    if (!call.makes_graph && !cursor_->follows_graph) return end_segment(true);
    catch_up();
    give_up(std::string(call.callee.name) + " " + call.obstacle + call.site);
  }

  // Runs the segment in the best way that there is, and starts the next. Any graph in it has had its pass.
  void end_segment(bool may_collect) {
    if (cursor_ == &tape_.root()) return start_segment();
    Call& last = *cursor_;
    if (!is_deferring_ || !last.ending.is_open()) {
      catch_up(may_collect);
      note_eager(last.ending.is_reached || tape_.open(last) ? "" : kNoRoom);
    } else if (last.ending.segment) {
      replay(last, may_collect);
    } else {
      record(last, may_collect);
    }
    if (!last.ending.refusal.empty()) return give_up(last.ending.refusal);
    start_segment();
  }

  void record(Call& last, bool may_collect) {
    Segment::Recorded recorded;
    find_wanted(may_collect);
    run_pending([&] { recorded = Segment::record(pending_, options_, instance_.env); });
    notify(recorded.reached_leaves);
    note_eager("");
    if (!recorded.segment) {
      tape_.refuse(last, recorded.refusal);
    } else if (!tape_.store(last, std::move(recorded.segment))) {
      tape_.refuse(last, kNoRoom);
    }
  }

  void replay(Call& last, bool may_collect) {
    Segment& segment = *last.ending.segment;
    const bool has_collected = find_wanted(may_collect);
    if (!has_collected && may_collect && segment.find_usable_graph(pending_) != nullptr) {
      collect_young(instance_.env);
      find_wanted(false);
    }
    if (const Call* maker = segment.find_usable_graph(pending_)) {
      const std::string reason =
          "a tensor is kept with a graph that could run again, from " + maker->describe();
      catch_up(false);
      note_eager(reason);
      if (++last.ending.misses >= kMaxMisses) tape_.refuse(last, reason);
      return;
    }
    last.ending.misses = 0;
    run_pending([&] { segment.replay(pending_, instance_.env); });
    notify(segment.reached_leaves());
    step_.programs = c10::hash_combine(step_.programs, std::hash<Call*>()(&last));
  }

  void notify(const std::vector<bool>& reached_leaves) {
    const Immediately immediately(instance_);
    if (pending_.ends_with_backward()) notify_accumulators(pending_.leaves, reached_leaves);
  }

  // Runs eagerly what was put off. The rest of the segment then runs as it is called.
  void catch_up(bool may_collect = true) {
    if (!std::exchange(is_deferring_, false) || pending_.calls.empty()) return;
    find_wanted(may_collect);
    // The hooks of a backward pass must come after those who wait for its graph.
    const Call* backward = pending_.ends_with_backward() ? pending_.calls.back() : nullptr;
    if (backward != nullptr) pending_.calls.pop_back();
    run_pending([&] { run_eagerly(pending_, instance_.env); });
    if (backward != nullptr) {
      Stack stack{pending_.tensors[backward->operands[0]]};
      run_now(backward->callee, stack);
    }
    for (int slot = 0; slot < next_slot(); ++slot) {
      at::Tensor& tensor = pending_.tensors[slot];
      if (pending_.slots[slot].is_input || !tensor.defined()) continue;
      slots_.emplace(tensor.unsafeGetTensorImpl(), slot);
      traced_.emplace_back(std::exchange(tensor, {}).getIntrusivePtr());
    }
  }

  // Runs the pending calls through `run`, and hands their results to all who hold placeholders.
  template <typename Run>
  void run_pending(const Run& run) {
    const Immediately immediately(instance_);
    run();
    publish();
    if (current_ != nullptr) *current_ = fill_in(*current_, request_.operands, pending_.tensors);
    for (auto& [outputs, use] : std::exchange(graph_users_, {})) {
      for (at::Tensor& output : outputs) {
        if (is_result(output)) output = pending_.tensors[slots_.at(output.unsafeGetTensorImpl())];
      }
      connect_graphs(outputs);
      use(outputs);
    }
  }

  // Finds the handles of placeholders, and gives the bytes that they stand for.
  size_t find_held() {
    size_t bytes = 0;
    held_.clear();
    for (const Handle handle : journal_) {
      const at::Tensor* tensor = instance_.tensors.place_of(handle);
      if (tensor == nullptr) continue;
      const auto found = slots_.find(tensor->unsafeGetTensorImpl());
      if (found == slots_.end() || !pending_.slots[found->second].is_placeholder) continue;
      held_.emplace_back(handle, found->second);
      bytes += tensor->storage().nbytes();
    }
    return bytes;
  }

  // Marks the results that are still needed. Gives whether it collected.
  bool find_wanted(bool may_collect) {
    const bool collects = find_held() >= kBytesWorthCollecting && may_collect;
    if (collects) {
      collect_young(instance_.env);
      find_held();
    }
    for (Pending::Slot& slot : pending_.slots) slot.is_wanted = false;
    const auto want = [&](int slot) { pending_.slots[slot].is_wanted = true; };
    for (const auto& [handle, slot] : held_) want(slot);
    for (const auto& [outputs, use] : graph_users_) {
      for (const at::Tensor& output : outputs) {
        if (is_result(output)) want(slots_.at(output.unsafeGetTensorImpl()));
      }
    }
    if (current_ != nullptr) std::ranges::for_each(request_.operands, want);
    if (pending_.ends_with_backward()) want(pending_.calls.back()->operands[0]);
    return collects;
  }

  // A placeholder whose call has failed, or came after one that did, is freed.
  void publish() {
    for (const auto& [handle, slot] : held_) {
      at::Tensor* place = instance_.tensors.place_of(handle);
      if (place == nullptr) continue;
      if (pending_.slots[slot].is_placeholder) {
        instance_.tensors.release(handle);
      } else {
        *place = pending_.tensors[slot];
      }
    }
    held_.clear();
    journal_.clear();
  }

  // Gives up for `cause`, whose explanation is kept with the last call.
  template <typename Explain>
  void stop(std::string_view cause, const Explain& explain, bool may_collect) {
    Call& last = *cursor_;
    if (last.stop_cause != cause) {
      last.stop_reason = explain() + (cause == kEndOfStep ? "" : find_site());
      last.stop_cause = cause;
    }
    catch_up(may_collect);
    give_up(last.stop_reason);
  }

  // The rest of the step runs as if it were not compiled.
  void give_up(const std::string& reason) {
    note_eager(reason);
    detach();
  }

  void note_eager(const std::string& reason) {
    step_.is_eager = true;
    if (step_.reason.empty()) step_.reason = reason;
  }

  // ", at <file:line:column>" for the user's code that is running, if any is.
  std::string find_site() {
    const Napi::HandleScope scope(instance_.env);
    napi_value site = instance_.call_host("site", {});
    const std::string text = site == nullptr ? "" : Napi::String(instance_.env, site).Utf8Value();
    return text.empty() ? text : ", at " + text;
  }

  Instance& instance_;
  const ReplayOptions options_;
  Tape tape_;
  std::unordered_set<size_t> replayed_steps_;
  Step step_;

  // The open segment.
  Call* cursor_ = &tape_.root();  // Its last call.
  bool is_deferring_ = true;
  Pending pending_;
  ska::flat_hash_map<const c10::TensorImpl*, int> slots_;
  ska::flat_hash_map<const c10::StorageImpl*, int> storages_;  // The first input in each.
  // The results that have been computed. These keep the addresses in `slots_` from being used again.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> traced_;
  std::vector<Handle> journal_;
  std::vector<std::pair<Handle, int>> held_;
  std::vector<std::pair<std::vector<at::Tensor>, GraphUser>> graph_users_;

  // The call that is being made, and its arguments for as long as they may hold placeholders.
  Request request_{};
  Stack* current_ = nullptr;
};

}  // namespace

void call(Instance& instance, const Callee& callee, Stack& stack) {
  if (instance.deferrer != nullptr) return Session::of(instance)->call(callee, stack);
  const RetryWhenOutOfMemory retry(instance.env);
  callee.run(callee, stack);
}

bool is_deferred(Instance& instance, const at::Tensor& tensor) {
  return instance.deferrer != nullptr && Session::of(instance)->is_result(tensor);
}

at::Tensor made(Instance& instance, Handle handle, const char* function) {
  at::Tensor tensor = instance.tensors.get(handle);
  if (!is_deferred(instance, tensor)) return tensor;
  instance.deferrer->settle(function);
  return instance.tensors.get(handle);
}

at::Tensor computed(Instance& instance, Handle handle, const char* function) {
  at::Tensor tensor = instance.tensors.get(handle);
  Session* session = Session::of(instance);
  if (session == nullptr || !(session->is_result(tensor) || session->is_in_input(tensor))) return tensor;
  instance.tensors.owner_of(handle);  // The local that this makes holds the owner until the function returns.
  session->settle(function, true);
  return instance.tensors.get(handle);
}

void with_graphs(Instance& instance, const std::vector<at::Tensor>& outputs, GraphUser use) {
  if (instance.deferrer == nullptr) return use(outputs);
  Session::of(instance)->with_graphs(outputs, std::move(use));
}

}  // namespace fulmen::capture

namespace fulmen {

using SessionPointer = std::shared_ptr<capture::Session>;

template <>
struct Convert<SessionPointer> : ConvertOpaque<SessionPointer, 0x6b1f90e3a7c4d258> {};

void export_capture(Exports& exports) {
  using Held = const SessionPointer&;
  exports.unordered("newSession", [](bool own_kernels, bool poisons, Napi::Env env) {
    return std::make_shared<capture::Session>(Instance::of(env),
                                              capture::ReplayOptions{own_kernels, poisons});
  });
  exports.unordered("beginCompiledStep", [](Held session) { session->begin_step(); });
  exports.unordered("endCompiledStep", [](Held session) { return session->end_step(); });
  exports.unordered("countPrograms",
                    [](Held session) { return static_cast<int64_t>(session->count_programs()); });
  exports.unordered("takeReads", [](Held session) { return session->take_reads(); });
  exports.function("takeAllReads", [](Held session) { return session->take_reads(); });
  exports.unordered("readLater", [](const at::Tensor& tensor, Napi::Env env) -> std::optional<at::Scalar> {
    static constexpr capture::Callee kRead{
        "a logged value", [](const auto&, capture::Stack& stack) { stack[0] = stack[0].toTensor().item(); },
        capture::Callee::Kind::kRead};
    capture::Stack stack{tensor};
    capture::call(Instance::of(env), kRead, stack);
    return stack.empty() ? std::nullopt : std::optional(stack[0].toScalar());
  });
  exports.unordered("aside", [](const Callback& body, Napi::Env env) {
    const Immediately immediately(Instance::of(env));
    return body.call({});
  });
}

}  // namespace fulmen
