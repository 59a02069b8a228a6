#include "capture/session.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <unordered_map>

#include "capture/device_graphs.h"
#include "capture/inspection.h"
#include "capture/recorder.h"
#include "core/collector.h"

namespace fulmen::capture {
namespace {

using Kind = Callee::Kind;

// More variants of a call than a short batch and a branch explain.
constexpr int kSuspiciousVariants = 4;
constexpr int kMaxMisses = 8;
constexpr size_t kMaxCountedSteps = 4096;
// Following a step in vain costs a twentieth of a small one. After so many such steps in a row, only one in
// so many is followed. That is a prime, so that the tries meet every phase of a short cycle.
constexpr int kMaxFruitlessSteps = 32;
constexpr int kStepsPerTry = 17;

constexpr std::string_view kEndOfStep = "end";
constexpr const char* kNoRoom = "there is no room for more programs";

// Why a segment that has a graph must run eagerly when the addon's `function` needs it.
std::string explain_break(std::string_view function) {
  static const std::unordered_map<std::string_view, std::string_view> spellings = {
      {"item", "item()"},
      {"readBytes", "tolist() or another read of a tensor"},
      {"addGradHook", "registerHook()"},
      {"addAccumulateHook", "sharding or registerPostAccumulateGradHook()"},
      {"recordFunction", "an autograd.Function"},
      {"checkpoint", "torch.checkpoint()"},
      {"generatorState", "torch.checkpoint() or getRngState()"},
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

int process_settings(const DeviceGraphs* cuda) {
  constexpr int kHostSettings = 4096;  // More than twice the most threads.
  return (at::get_num_threads() * 2) + static_cast<int>(at::globalContext().deterministicAlgorithms()) +
         (cuda == nullptr ? 0 : cuda->settings() * kHostSettings);
}

}  // namespace

void Session::begin_step() {
  TORCH_CHECK(instance_.deferrer == nullptr, "A compiled step is running already.");
  if (tape_.start_step()) replayed_steps_.clear();
  if (options_.own_kernels) use_own_kernels(true);
  step_ = {};
  step_.is_followed = fruitless_steps_ < kMaxFruitlessSteps || fruitless_steps_ % kStepsPerTry == 0;
  frame_.pending().reads.clear();
  if (!step_.is_followed) return;
  start_segment();
  instance_.deferrer = this;
  instance_.tensors.journal = &frame_.journal();
}

std::optional<std::string> Session::end_step() {
  const auto stop_kernels = c10::make_scope_exit([&] {
    if (options_.own_kernels) use_own_kernels(false);
  });
  if (instance_.deferrer == this) settle(kEndOfStep, true);
  detach();
  const bool is_fruitless = step_.programs == 0 && (!step_.is_followed || !step_.reason.empty());
  fruitless_steps_ = is_fruitless ? fruitless_steps_ + 1 : 0;
  if (step_.is_eager || step_.programs == 0) return step_.reason;
  if (replayed_steps_.size() < kMaxCountedSteps) replayed_steps_.insert(step_.programs);
  return std::nullopt;
}

void Session::call(const Callee& callee, Stack& stack) {
  safely([&] {
    if (callee.kind == Kind::kBackward && !prepare_backward(callee, stack)) return run_now(callee, stack);
    Request& request = frame_.begin_call(callee, stack);
    if (cursor_ == &tape_.root()) request.settings = process_settings(options_.cuda);
    Call* const known = tape_.find(*cursor_, request);
    if (known == nullptr) {
      trace(request, stack);
    } else if (!known->obstacle.empty()) {
      break_at(*known);
      run_now(callee, stack);
    } else if (is_deferring_ && known->open_endings > 0) {
      if (!std::exchange(known->has_site, true)) known->site = find_site();
      frame_.defer(*known, stack);
      cursor_ = known;
    } else {
      catch_up();
      run_now(callee, stack);
      frame_.follow(stack);
      cursor_ = known;
    }
    frame_.end_call();
    if (cursor_->callee.kind == Kind::kBackward) end_segment(true);
  });
}

void Session::settle(std::string_view function, bool may_collect) {
  safely([&] {
    if (!cursor_->follows_graph) return end_segment(may_collect);
    stop(function, [&] { return explain_break(function); }, may_collect);
  });
}

void Session::with_graphs(const std::vector<at::Tensor>& outputs, GraphUser use) {
  if (frame_.pending().calls.empty() || !is_deferring_) return use(outputs);
  frame_.await_graphs(outputs, std::move(use));
}

// A call that fails may be caught, so the rest of the step runs eagerly.
void Session::safely(c10::function_ref<void()> body) {
  try {
    body();
  } catch (...) {
    frame_.abandon();
    step_.is_eager = true;
    detach();
    throw;
  }
}

void Session::detach() {
  start_segment();
  instance_.deferrer = nullptr;
  instance_.tensors.journal = nullptr;
}

void Session::start_segment() {
  cursor_ = &tape_.root();
  is_deferring_ = true;
  frame_.clear();
}

void Session::run_now(const Callee& callee, Stack& stack) {
  const Immediately immediately(instance_);
  const RetryWhenOutOfMemory retry(instance_.env);
  callee.run(callee, stack);
}

// The gradients that the leaves have so far join the arguments. Gives false if the pass must run eagerly.
bool Session::prepare_backward(const Callee& callee, Stack& stack) {
  const char* obstacle = nullptr;
  if (!frame_.is_result(stack[0].toTensor())) {
    settle("backward");
    return false;
  }
  if (std::ranges::any_of(frame_.pending().leaves, has_hooks)) obstacle = "a parameter has a gradient hook";
  if (torch::autograd::AnomalyMode::is_enabled()) obstacle = "anomaly detection is on";
  if (obstacle != nullptr) {
    frame_.begin_call(callee, stack);
    stop(obstacle, [&] { return std::string(obstacle); }, true);
    return false;
  }
  for (const at::Tensor& leaf : frame_.pending().leaves)
    stack.push_back(leaf.grad().defined() ? c10::IValue(leaf.grad()) : c10::IValue());
  return true;
}

// Runs a call that the tape does not have, and adds it.
void Session::trace(const Request& request, Stack& stack) {
  const Callee& callee = *request.callee;
  const std::string name(callee.name);
  const auto is_odd = [](const Request::Input& input) { return !is_plain(*input.tensor); };
  if (const auto odd = std::ranges::find_if(request.inputs, is_odd); odd != request.inputs.end()) {
    const at::Device device = odd->tensor->device();
    const auto explain = [&] {
      return name + (device.is_cpu() || device.is_cuda()
                         ? " gets a tensor that is sparse, conjugated or sharded"
                         : " gets a tensor on " + device.str() + ", and only the CPU and GPUs are compiled");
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

  auto made = std::make_unique<Call>(request);
  const bool extends_graph = frame_.has_outer_graph();
  catch_up();
  {
    const Immediately immediately(instance_);
    const RetryWhenOutOfMemory retry(instance_.env);
    inspect(*made, stack, [&](const at::Tensor& tensor) { return frame_.is_in_input(tensor); });
  }
  if (made->makes_graph && extends_graph && made->obstacle.empty())
    made->obstacle = "adds to a graph that was built earlier";
  Call& call = tape_.add(*cursor_, std::move(made));
  if (!call.obstacle.empty()) {
    call.site = find_site();
    return break_at(call);
  }
  frame_.follow_first(call, stack);
  cursor_ = &call;
}

// Ends the segment before a call that cannot be put off.
void Session::break_at(const Call& call) {
  if (!call.makes_graph && !cursor_->follows_graph) return end_segment(true);
  catch_up();
  give_up(std::string(call.callee.name) + " " + call.obstacle + call.site);
}

// Runs the segment in the best way that there is, and starts the next. Any graph in it has had its pass.
void Session::end_segment(bool may_collect) {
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

void Session::record(Call& last, bool may_collect) {
  Segment::Recorded recorded;
  frame_.find_wanted(may_collect);
  frame_.run_pending([&] { recorded = Segment::record(frame_.pending(), options_, instance_.env); });
  notify(recorded.reached_leaves);
  note_eager("");
  if (!recorded.segment) {
    tape_.refuse(last, recorded.refusal);
  } else if (!tape_.store(last, std::move(recorded.segment))) {
    tape_.refuse(last, kNoRoom);
  }
}

void Session::replay(Call& last, bool may_collect) {
  Segment& segment = *last.ending.segment;
  const bool has_collected = frame_.find_wanted(may_collect);
  if (!has_collected && may_collect && segment.find_usable_graph(frame_.pending()) != nullptr) {
    collect_young(instance_.env);
    frame_.find_wanted(false);
  }
  if (const Call* maker = segment.find_usable_graph(frame_.pending())) {
    const std::string reason =
        "a tensor is kept with a graph that could run again, from " + maker->describe();
    catch_up(false);
    note_eager(reason);
    if (++last.ending.misses >= kMaxMisses) tape_.refuse(last, reason);
    return;
  }
  last.ending.misses = 0;
  frame_.run_pending([&] { segment.replay(frame_.pending(), instance_.env); });
  notify(segment.reached_leaves());
  step_.programs = c10::hash_combine(step_.programs, std::hash<Call*>()(&last));
}

void Session::notify(const std::vector<bool>& reached_leaves) {
  const Immediately immediately(instance_);
  const Pending& pending = frame_.pending();
  if (pending.ends_with_backward()) notify_accumulators(pending.leaves, reached_leaves);
}

// Runs eagerly what was put off. The rest of the segment then runs as it is called.
void Session::catch_up(bool may_collect) {
  Pending& pending = frame_.pending();
  if (!std::exchange(is_deferring_, false) || pending.calls.empty()) return;
  frame_.find_wanted(may_collect);
  // The hooks of a backward pass must come after those who wait for its graph.
  const Call* backward = pending.ends_with_backward() ? pending.calls.back() : nullptr;
  if (backward != nullptr) pending.calls.pop_back();
  frame_.run_pending([&] { run_eagerly(pending, instance_.env); });
  if (backward != nullptr) {
    Stack stack{pending.tensors[backward->operands[0]]};
    run_now(backward->callee, stack);
  }
  frame_.follow_pending();
}

// Gives up for `cause`, whose explanation is kept with the last call.
void Session::stop(std::string_view cause, c10::function_ref<std::string()> explain, bool may_collect) {
  Call& last = *cursor_;
  if (last.stop_cause != cause) {
    last.stop_reason = explain() + (cause == kEndOfStep ? "" : find_site());
    last.stop_cause = cause;
  }
  catch_up(may_collect);
  give_up(last.stop_reason);
}

// The rest of the step runs as if it were not compiled.
void Session::give_up(const std::string& reason) {
  note_eager(reason);
  detach();
}

void Session::note_eager(const std::string& reason) {
  step_.is_eager = true;
  if (step_.reason.empty()) step_.reason = reason;
}

// ", at <file:line:column>" for the user's code that is running, if any is.
std::string Session::find_site() {
  const Napi::HandleScope scope(instance_.env);
  napi_value site = instance_.call_host("site", {});
  const std::string text = site == nullptr ? "" : Napi::String(instance_.env, site).Utf8Value();
  return text.empty() ? text : ", at " + text;
}

}  // namespace fulmen::capture
