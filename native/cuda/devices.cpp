// The GPUs, their properties, and the one that this thread uses.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>

#include "core/exports.h"
#include "cuda/gpu.h"

namespace fulmen {

void export_devices(Exports& exports) {
  exports.function("deviceCount", [] { return int64_t{c10::cuda::device_count()}; });

  // libtorch answers these through the hooks that it found at first use: null if CUDA was loaded too late.
  exports.function("versions", [](Napi::Env env) -> std::optional<Napi::Object> {
    if (!at::Context::hasCUDART()) return std::nullopt;
    auto versions = Napi::Object::New(env);
    versions.Set("cuda", at::Context::versionCUDART());
    versions.Set("cudnn", at::Context::versionCuDNN());
    return versions;
  });

  exports.function("currentDevice", [] { return int64_t{c10::cuda::current_device()}; });
  exports.function("setDevice", [](Gpu gpu) { c10::cuda::set_device(gpu.index, /*force=*/true); });
  exports.function("exchangeDevice", [](Gpu gpu) {
    const int64_t previous{c10::cuda::current_device()};
    C10_CUDA_CHECK(c10::cuda::MaybeSetDevice(gpu.index));
    return previous;
  });

  exports.function("synchronize", [](Gpu gpu) {
    const std::scoped_lock lock(capture_mutex());
    const c10::cuda::CUDAGuard guard(gpu.index);
    c10::cuda::device_synchronize();
  });

  exports.function("deviceProperties", [](Gpu gpu, Napi::Env env) {
    const cudaDeviceProp& properties = *at::cuda::getDeviceProperties(gpu.index);
    auto result = Napi::Object::New(env);
    result.Set("name", Napi::String::New(env, properties.name));
    result.Set("major", properties.major);
    result.Set("minor", properties.minor);
    result.Set("totalMemory", properties.totalGlobalMem);
    result.Set("multiProcessorCount", properties.multiProcessorCount);
    result.Set("maxThreadsPerMultiProcessor", properties.maxThreadsPerMultiProcessor);
    result.Set("warpSize", properties.warpSize);
    return result;
  });
}

}  // namespace fulmen
