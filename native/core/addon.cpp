// The core addon's entry point.
#include <c10/core/AutogradState.h>
#include <torch/headeronly/version.h>

#include "core/exports.h"
#include "core/parts.h"

namespace fulmen {
namespace {

Napi::Object initialise(Napi::Env env, Napi::Object target) {
  env.SetInstanceData(new Instance(env));
  // Backward then runs on the calling thread, for every device, so hooks can be plain JavaScript.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  keep_small_calls_on_one_thread();

  Exports exports(target);
  exports.value("torchVersion", std::string(TORCH_VERSION));
  exports.function("attach", [](Napi::Object host) { Instance::of(host.Env()).attach(host); });
  export_allocator(exports);
  export_autograd(exports);
  export_backends(exports);
  export_capture(exports);
  export_collectives(exports);
  export_collector(exports, Instance::of(env));
  export_custom_functions(exports);
  export_cycles(exports);
  export_description(exports);
  export_dispatch(exports);
  export_engine(exports);
  export_indexing(exports);
  export_lazy_mode(exports);
  export_modes(exports);
  export_paging(exports);
  export_profiler(exports);
  export_random(exports);
  export_reducer(exports);
  export_rendezvous(exports);
  export_tensors(exports);
  export_watchdog(exports);
  export_beacon(exports);
  return target;
}

}  // namespace
}  // namespace fulmen

NAPI_MODULE_INIT() {
  return Napi::RegisterModule(env, exports, fulmen::initialise);
}
