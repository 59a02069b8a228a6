// What the addon's functions and JavaScript see of a session.
#include "capture/device_graphs.h"
#include "capture/interception.h"
#include "capture/session.h"
#include "core/collector.h"
#include "core/exports.h"
#include "core/reentry.h"

namespace fulmen::capture {
namespace {

using Leaves = std::vector<at::Tensor>;

// Whether a call that may have been put off makes `tensor`, or might write to it.
bool is_touched(Instance& instance, const at::Tensor& tensor) {
  const Session* session = Session::of(instance);
  return session != nullptr && (session->frame().is_result(tensor) || session->frame().is_in_input(tensor));
}

// A placeholder has no graph, so for one the search is another call of the step.
bool ask_leads_to(Instance& instance, const at::Tensor& output, const Leaves& leaves) {
  static constexpr Callee kSearch{"a search of the graph",
                                  [](const Callee& /*callee*/, Stack& stack) {
                                    stack = {leads_to(stack[0].toTensor(), stack[1].toTensorVector())};
                                  },
                                  Callee::Kind::kDescribes};
  if (!is_deferred(instance, output)) return leads_to(output, leaves);
  Stack stack{output, leaves};
  call(instance, kSearch, stack);
  return stack[0].toBool();
}

}  // namespace

void call(Instance& instance, const Callee& callee, Stack& stack) {
  if (instance.deferrer != nullptr) return Session::of(instance)->call(callee, stack);
  const RetryWhenOutOfMemory retry(instance.env);
  callee.run(callee, stack);
}

bool is_deferred(Instance& instance, const at::Tensor& tensor) {
  return instance.deferrer != nullptr && Session::of(instance)->frame().is_result(tensor);
}

at::Tensor made(Instance& instance, Handle handle, const char* function) {
  at::Tensor tensor = instance.tensors.get(handle);
  if (!is_deferred(instance, tensor)) return tensor;
  instance.deferrer->settle(function);
  return instance.tensors.get(handle);
}

at::Tensor computed(Instance& instance, Handle handle, const char* function) {
  at::Tensor tensor = instance.tensors.get(handle);
  if (!is_touched(instance, tensor)) return tensor;
  instance.tensors.owner_of(handle);  // The local that this makes holds the owner until the function returns.
  Session::of(instance)->settle(function, true);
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
  exports.unordered("newSession", [](bool own_kernels, bool poisons,
                                     std::optional<const capture::DeviceGraphs*> cuda, bool uses_graphs,
                                     Napi::Env env) {
    return std::make_shared<capture::Session>(
        Instance::of(env), capture::ReplayOptions{own_kernels, poisons, cuda.value_or(nullptr), uses_graphs});
  });
  exports.unordered("releaseGraphs", [] { capture::release_graphs(); });
  exports.unordered("settle", [](const std::string& function, Napi::Env env) {
    if (Deferrer* deferrer = Instance::of(env).deferrer) deferrer->settle(function.c_str());
  });
  exports.function("useOwnKernels", [](bool used) { capture::use_own_kernels(used); });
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
  exports.unordered("leadsTo", [](const at::Tensor& output, const capture::Leaves& leaves, Napi::Env env) {
    return capture::ask_leads_to(Instance::of(env), output, leaves);
  });
  exports.unordered("isTouched", [](const at::Tensor& tensor, Napi::Env env) {
    return capture::is_touched(Instance::of(env), tensor);
  });
  exports.unordered("isInCallback", [] { return is_in_callback(); });
  exports.unordered("aside", [](const Callback& body, Napi::Env env) {
    const Immediately immediately(Instance::of(env));
    return body.call({});
  });
}

}  // namespace fulmen
