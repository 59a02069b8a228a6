// The Node addon through which index.ts reaches the simulator of its own process.
#include <node_api.h>

#include <map>

#include "gpu.h"

namespace simulator {
namespace {

std::string read_counters(const std::string& /*argument*/) {
  std::string contexts;
  for (const int device : devices_in_use())
    contexts += (contexts.empty() ? "" : ",") + std::to_string(device);
  return Json()
      .set("launches", counters.launches)
      .set("captures", counters.captures)
      .set("graphLaunches", counters.graph_launches)
      .set("syncs", counters.syncs)
      .set("copiesToDevice", counters.copies_to_device)
      .set("copiesToHost", counters.copies_to_host)
      .set("copiesOnDevice", counters.copies_on_device)
      .set("allocations", counters.allocations)
      .set("pinnedAllocations", counters.pinned_allocations)
      .set("collectives", counters.collectives)
      .set("dropoutInits", counters.dropout_inits)
      .raw("contexts", '[' + contexts + ']')
      .text();
}

std::string start_trace(const std::string& /*argument*/) {
  is_tracing = true;
  return "";
}

std::string stop_trace(const std::string& /*argument*/) {
  is_tracing = false;
  return take_trace();
}

template <bool kIsOn>
std::string set_fault(const std::string& name) {
  const std::map<std::string, std::atomic<bool>*> switches{{"outOfMemory", &faults.out_of_memory},
                                                           {"deviceAssert", &faults.device_assert},
                                                           {"refusedCapture", &faults.refused_capture},
                                                           {"ncclError", &faults.nccl_error},
                                                           {"ncclHang", &faults.nccl_hang},
                                                           {"killedInNcclInit", &faults.killed_in_nccl_init}};
  *switches.at(name) = kIsOn;
  return "";
}

// Every function takes one short string or none, and gives a string.
template <std::string (*kFunction)(const std::string&)>
napi_property_descriptor method(const char* name) {
  const napi_callback call = [](napi_env env, napi_callback_info info) {
    size_t count = 1;
    napi_value value = nullptr;
    char argument[32] = "";
    napi_get_cb_info(env, info, &count, &value, nullptr, nullptr);
    napi_get_value_string_utf8(env, value, argument, sizeof argument, nullptr);
    const std::string result = kFunction(argument);
    napi_create_string_utf8(env, result.data(), result.size(), &value);
    return value;
  };
  return {name, nullptr, call, nullptr, nullptr, nullptr, napi_default, nullptr};
}

}  // namespace
}  // namespace simulator

NAPI_MODULE_INIT() {
  using namespace simulator;
  const napi_property_descriptor methods[] = {
      method<read_counters>("counters"), method<start_trace>("startTrace"), method<stop_trace>("stopTrace"),
      method<set_fault<true>>("inject"), method<set_fault<false>>("withdraw")};
  napi_define_properties(env, exports, std::size(methods), methods);
  return exports;
}
