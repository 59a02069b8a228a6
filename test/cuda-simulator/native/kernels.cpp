// Kernel launches. They are counted and traced by name, and only the one that fills a tensor has an effect.
#include <cuda.h>
#include <cxxabi.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "gpu.h"

namespace simulator {
namespace {

struct Kernel {
  const char* symbol = "";
  // For the kernel that fills a dense tensor, the size of an element. It is 0 for others, and -1 until known.
  int fill_bytes = -1;
};

std::string demangle(const char* symbol) {
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

int fill_bytes_of(std::string_view symbol) {
  constexpr std::string_view kFunctor = "11FillFunctorI";
  const size_t functor = symbol.find(kFunctor);
  if (functor == symbol.npos || symbol.find("vectorized_elementwise_kernel") == symbol.npos) return 0;
  // The element's type, as the C++ ABI writes it.
  const std::string_view type = symbol.substr(functor + kFunctor.size());
  if (type.starts_with("N3c104Half") || type.starts_with("N3c108BFloat16")) return 2;
  const auto is_among = [&](const char* codes) { return std::strchr(codes, type[0]) != nullptr; };
  return is_among("abh") ? 1 : is_among("st") ? 2 : is_among("fij") ? 4 : is_among("dlm") ? 8 : 0;
}

// Every kernel of the process, by the address of its function on the host.
class Kernels {
 public:
  void add(const void* function, const char* symbol) {
    const std::scoped_lock lock(mutex_);
    kernels_[function] = {symbol};
  }

  Kernel find(const void* function) {
    const std::scoped_lock lock(mutex_);
    Kernel& kernel = kernels_[function];
    if (kernel.fill_bytes < 0) kernel.fill_bytes = fill_bytes_of(kernel.symbol);
    return kernel;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const void*, Kernel> kernels_;
};

// The kernel's arguments are the number of elements, the value, and the tensor's address.
Task fill(size_t element_bytes, void** arguments) {
  const size_t bytes = element_bytes * *static_cast<int*>(arguments[0]);
  if (bytes == 0 || bytes > kMaxMovedBytes) return nullptr;
  return [bytes, value = std::string(static_cast<char*>(arguments[1]), element_bytes),
          target = *static_cast<char**>(arguments[2])] {
    value.copy(target, value.size());
    for (size_t done = value.size(); done < bytes; done *= 2)
      std::memcpy(target + done, target, std::min(done, bytes - done));
  };
}

cudaError_t launch(std::string_view name, cudaStream_t stream, Task effect) {
  if (const auto error = use_device()) return error;
  ++counters.launches;
  if (is_tracing) trace(event_on("kernel", stream).set("name", name));
  return submit(stream, {std::move(effect)});
}

// What `kernel<<<...>>>` passes from the caller to the kernel's function on the host.
struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local Configuration configuration;

}  // namespace

cudaError_t launch(std::string_view name, cudaStream_t stream) {
  return launch(name, stream, nullptr);
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                             size_t /*shared_bytes*/, cudaStream_t stream) {
  const auto [symbol, fill_bytes] = forever<Kernels>().find(function);
  return launch(is_tracing ? demangle(symbol) : "", stream,
                fill_bytes > 0 ? fill(fill_bytes, arguments) : nullptr);
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(function, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  return cudaLaunchKernel(function, config->gridDim, config->blockDim, arguments, 0, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*function*/) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                   unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                          size_t bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, bytes, 0);
}

// Kernels that libtorch compiles as it runs come through the driver.

// NVRTC is the real one. It asks for the driver's cache of compiled code, and does without.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  *table = nullptr;
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  *module = new_handle<CUmodule>();
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  *function = reinterpret_cast<CUfunction>(strdup(name));
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void**, void**) {
  return static_cast<CUresult>(launch(reinterpret_cast<const char*>(function), stream));
}

// The calls that nvcc writes into host code. No public header declares them.
extern "C" {

void** __cudaRegisterFatBinary(void* /*binary*/) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFunction(void** /*binary*/, const void* function, char* /*on_device*/,
                            const char* symbol) {
  forever<Kernels>().add(function, symbol);
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
}
