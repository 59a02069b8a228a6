// The devices, which describe themselves as H100s, their contexts, and CUDA's errors.
#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "gpu.h"

namespace simulator {
namespace {

constexpr int kMaxDevices = 16;

thread_local int device = 0;
thread_local cudaError_t last_error = cudaSuccess;
std::array<std::atomic<bool>, kMaxDevices> has_context;
// After a device-side assert, it is the result of every call that needs a GPU.
std::atomic<cudaError_t> sticky_error = cudaSuccess;

int device_count() {
  const char* const variable = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string_view visible = variable ? variable : "0,1";
  return visible.empty() ? 0 : std::min<int>(kMaxDevices, 1 + std::ranges::count(visible, ','));
}

void make_context() {
  if (!has_context[device] && !has_context[device].exchange(true))
    log(Json().set("kind", "context").set("device", device));
}

cudaDeviceProp properties() {
  cudaDeviceProp gpu{};
  std::strcpy(gpu.name, "Simulated GPU");
  gpu.major = 9;
  gpu.totalGlobalMem = kDeviceBytes;
  gpu.l2CacheSize = 50 << 20;
  gpu.multiProcessorCount = 132;
  gpu.warpSize = 32;
  gpu.maxThreadsPerBlock = 1024;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  gpu.sharedMemPerBlock = 48 << 10;
  gpu.sharedMemPerBlockOptin = 227 << 10;
  gpu.sharedMemPerMultiprocessor = 228 << 10;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 1 << 16;
  std::ranges::copy(std::array{1024, 1024, 64}, gpu.maxThreadsDim);
  std::ranges::copy(std::array{INT32_MAX, 65535, 65535}, gpu.maxGridSize);
  return gpu;
}

int attribute(cudaDeviceAttr name) {
  static const cudaDeviceProp gpu = properties();
  switch (name) {
    case cudaDevAttrComputeCapabilityMajor:
      return gpu.major;
    case cudaDevAttrComputeCapabilityMinor:
      return gpu.minor;
    case cudaDevAttrMultiProcessorCount:
      return gpu.multiProcessorCount;
    case cudaDevAttrWarpSize:
      return gpu.warpSize;
    case cudaDevAttrMaxGridDimX:
      return gpu.maxGridSize[0];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(gpu.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(gpu.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(gpu.sharedMemPerMultiprocessor);
    // Whatever else is asked for is a limit or a feature, and this passes for both.
    default:
      return gpu.maxThreadsPerBlock;
  }
}

int succeed() {
  return 0;
}

}  // namespace

int current_device() {
  return device;
}

std::vector<int> devices_in_use() {
  std::vector<int> devices;
  for (int index = 0; index < kMaxDevices; ++index) {
    if (has_context[index]) devices.push_back(index);
  }
  return devices;
}

cudaError_t use_device() {
  make_context();
  return sticky_error;
}

cudaError_t poll_device() {
  if (faults.device_assert) sticky_error = cudaErrorAssert;
  return sticky_error;
}

cudaError_t fail(cudaError_t error) {
  return last_error = error;
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count();
  return *count > 0 ? cudaSuccess : fail(cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int* index) {
  *index = device;
  return cudaSuccess;
}

// Since CUDA 12, choosing a device makes its context.
cudaError_t cudaSetDevice(int index) {
  static const int count = device_count();
  if (index < 0 || index >= count) return fail(cudaErrorInvalidDevice);
  device = index;
  make_context();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int /*device*/) {
  *result = properties();
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int /*device*/) {
  *value = attribute(name);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  *can = 1;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError() {
  return sticky_error ? sticky_error.load() : last_error;
}

cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(succeed);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice index, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = has_context[index];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = has_context[device] ? reinterpret_cast<CUcontext>(&has_context[device]) : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  make_context();
  return cuCtxGetCurrent(context);
}
