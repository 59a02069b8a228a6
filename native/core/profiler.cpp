// libtorch's profiler, and a lighter observer that only lists the calls of some operators.
#include <ATen/record_function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>

#include "core/exports.h"

namespace fulmen {
namespace {

namespace kineto = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;
using torch::profiler::impl::ProfilerConfig;
using torch::profiler::impl::ProfilerState;

// Kineto keeps one trace for the whole process.
std::atomic<bool> is_tracing = false;

// A thread's hold on that trace, which also ends with the thread.
class Trace {
 public:
  Trace() {
    TORCH_CHECK(!is_tracing.exchange(true), "Another profiler is recording in this process. Stop it first.");
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { is_tracing = false; }

  // The named ranges that are open.
  std::map<int64_t, std::unique_ptr<at::RecordFunction>> ranges;
};

thread_local std::unique_ptr<Trace> thread_trace;
thread_local int64_t ranges_opened = 0;

// Autograd puts the thread's observers back as they were after each node.
void check_outside_backward() {
  TORCH_CHECK(torch::autograd::get_current_graph_task_id() == -1,
              "A profiler cannot start or stop inside a backward pass.");
}

void start_profiler(bool cuda, bool shapes, bool memory, bool flops) {
  check_outside_backward();
  auto trace = std::make_unique<Trace>();
  // Kineto reports each start and stop at its highest level, so only a level above all of them silences it.
  setenv("KINETO_LOG_LEVEL", "6", /*replace=*/0);
  const ProfilerConfig config(ProfilerState::KINETO, shapes, memory, /*with_stack=*/false, flops);
  std::set<ActivityType> activities{ActivityType::CPU};
  if (cuda) activities.insert(ActivityType::CUDA);
  kineto::prepareProfiler(config, activities);
  kineto::enableProfiler(config, activities);
  thread_trace = std::move(trace);
}

// A double cannot hold nanoseconds since 1970, so times count from `origin`.
Napi::Object describe_event(Napi::Env env, const kineto::KinetoEvent& event, uint64_t origin) {
  auto described = Napi::Object::New(env);
  described.Set("name", event.name());
  described.Set("start", static_cast<double>(static_cast<int64_t>(event.startNs() - origin)));
  described.Set("duration", static_cast<double>(event.durationNs()));
  described.Set("isOnHost", event.deviceType() == c10::DeviceType::CPU);
  described.Set("isAsync", event.isAsync() || event.startThreadId() != event.endThreadId());
  described.Set("isRange", event.scope() == static_cast<uint8_t>(at::RecordScope::USER_SCOPE));
  described.Set("lane", static_cast<double>(event.deviceResourceId()));
  described.Set("id", static_cast<double>(event.correlationId()));
  described.Set("cause", static_cast<double>(event.linkedCorrelationId()));
  described.Set("bytes", static_cast<double>(event.nBytes()));
  described.Set("flops", static_cast<double>(event.flops()));
  described.Set("shapes", write(env, event.shapes().vec()));
  return described;
}

Napi::Object stop_profiler(Napi::Env env) {
  TORCH_CHECK(thread_trace, "No profiler is recording on this thread.");
  check_outside_backward();
  thread_trace->ranges.clear();
  const auto result = kineto::disableProfiler();
  thread_trace.reset();

  auto events = Napi::Array::New(env);
  for (const kineto::KinetoEvent& event : result->events()) {
    const Napi::HandleScope scope(env);
    events.Set(events.Length(), describe_event(env, event, result->trace_start_ns()));
  }
  auto recorded = Napi::Object::New(env);
  recorded.Set("origin", Napi::BigInt::New(env, result->trace_start_ns()));
  recorded.Set("events", events);
  return recorded;
}

std::optional<int64_t> open_range(const std::string& name) {
  if (!thread_trace) return std::nullopt;
  auto range = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (range->isActive()) range->before(name);
  thread_trace->ranges.emplace(++ranges_opened, std::move(range));
  return ranges_opened;
}

// Lists the calls of the named operators that this thread makes while it lives, apart from those inside one
// of them.
class OperatorObserver {
 public:
  // A tensor is its shape, a boolean or a list of them is ones and zeros, and any other value is empty.
  using Outline = std::vector<int64_t>;

  struct Call {
    std::string name;
    std::vector<Outline> inputs;
    std::vector<Outline> outputs;
  };

  explicit OperatorObserver(std::vector<std::string> names) : names_(std::move(names)) {
    TORCH_CHECK(current == nullptr, "Operators are being counted already.");
    handle_ = at::addThreadLocalCallback(at::RecordFunctionCallback(&enter, &leave)
                                             .needsInputs(true)
                                             .needsOutputs(true)
                                             .scopes({at::RecordScope::FUNCTION}));
    current = this;
  }
  OperatorObserver(const OperatorObserver&) = delete;
  OperatorObserver& operator=(const OperatorObserver&) = delete;
  ~OperatorObserver() {
    at::removeCallback(handle_);
    current = nullptr;
  }

  std::vector<Call> calls;

 private:
  static std::vector<Outline> outlines_of(std::span<const c10::IValue> values) {
    std::vector<Outline> outlines;
    for (const c10::IValue& value : values) {
      Outline& outline = outlines.emplace_back();
      // A nested tensor has no shape, and throws when it is asked for one.
      if (value.isTensor() && value.toTensor().defined() && !value.toTensor().is_nested())
        outline = value.toTensor().sizes().vec();
      if (value.isBool()) outline.push_back(value.toBool() ? 1 : 0);
      if (!value.isBoolList()) continue;
      for (const c10::IValue& flag : value.toListRef()) outline.push_back(flag.toBool() ? 1 : 0);
    }
    return outlines;
  }

  // The threads of a parallel kernel inherit the callbacks, but have no `current`.
  static std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
    if (current == nullptr || current->open_ != nullptr) return nullptr;
    if (std::ranges::find(current->names_, call.name()) == current->names_.end()) return nullptr;
    const std::span inputs(call.inputs().data(), call.inputs().size());
    current->calls.push_back({.name = call.name(), .inputs = outlines_of(inputs), .outputs = {}});
    current->open_ = &call;
    return nullptr;
  }

  static void leave(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    if (current == nullptr || current->open_ != &call) return;
    current->open_ = nullptr;
    current->calls.back().outputs = outlines_of(call.outputs());
  }

  static inline thread_local OperatorObserver* current = nullptr;
  std::vector<std::string> names_;
  at::CallbackHandle handle_ = 0;
  const at::RecordFunction* open_ = nullptr;
};

std::vector<Napi::Object> observe_operators(const std::vector<std::string>& names, const Callback& body) {
  const Napi::Env env = body.env();
  OperatorObserver observer(names);
  body.call({});
  std::vector<Napi::Object> calls;
  for (const auto& [name, inputs, outputs] : observer.calls) {
    auto call = calls.emplace_back(Napi::Object::New(env));
    call.Set("name", name);
    call.Set("inputs", write(env, inputs));
    call.Set("outputs", write(env, outputs));
  }
  return calls;
}

}  // namespace

void export_profiler(Exports& exports) {
  exports.function("startProfiler", [](bool cuda, bool shapes, bool memory, bool flops) {
    start_profiler(cuda, shapes, memory, flops);
  });
  exports.function("stopProfiler", [](Napi::Env env) { return stop_profiler(env); });
  exports.function("openRange", [](const std::string& name) { return open_range(name); });
  exports.function("closeRange", [](int64_t range) {
    if (thread_trace) thread_trace->ranges.erase(range);
  });
  exports.function("observeOperators", [](const std::vector<std::string>& names, const Callback& body) {
    return observe_operators(names, body);
  });
}

}  // namespace fulmen
