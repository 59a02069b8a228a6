// The cuda addon's entry point. It shares core's way of binding functions, but owns no tensors.
#include "core/exports.h"

namespace fulmen {

void export_devices(Exports& exports);
void export_graphs(Exports& exports);
void export_memory(Exports& exports);
void export_nccl(Exports& exports);
void export_streams(Exports& exports);

namespace {

Napi::Object initialise(Napi::Env env, Napi::Object target) {
  env.SetInstanceData(new Instance(env));

  Exports exports(target);
  exports.function("attach", [](Napi::Object host) { Instance::of(host.Env()).attach(host); });
  export_devices(exports);
  export_graphs(exports);
  export_memory(exports);
  export_nccl(exports);
  export_streams(exports);
  return target;
}

}  // namespace
}  // namespace fulmen

NAPI_MODULE_INIT() {
  return Napi::RegisterModule(env, exports, fulmen::initialise);
}
