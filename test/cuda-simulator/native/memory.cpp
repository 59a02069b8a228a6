// Device and pinned memory, both of which are the host's, and the copies between them.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "gpu.h"

namespace simulator {
namespace {

constexpr int kPinned = -1;

struct Allocation {
  size_t bytes;
  int device;
};

class Allocations {
 public:
  // The pages are reserved only, so untouched memory costs nothing.
  cudaError_t allocate(void** pointer, size_t bytes, int device) {
    *pointer = nullptr;
    if (bytes == 0) return cudaSuccess;
    void* const start =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
    const std::scoped_lock lock(mutex_);
    by_start_[static_cast<char*>(*pointer = start)] = {bytes, device};
    return cudaSuccess;
  }

  // As in CUDA, it waits for the work that may be using the memory.
  cudaError_t release(void* pointer) {
    if (const auto error = use_device_unsafely()) return error;
    if (!pointer) return cudaSuccess;
    wait_until(end_of_queue());
    const std::scoped_lock lock(mutex_);
    const auto node = by_start_.extract(static_cast<char*>(pointer));
    if (!node) return fail(cudaErrorInvalidValue);
    munmap(pointer, node.mapped().bytes);
    return cudaSuccess;
  }

  // The device that holds `pointer`, or `kPinned`. Pageable memory has none.
  std::optional<int> place_of(const void* pointer) {
    const std::scoped_lock lock(mutex_);
    const auto* const address = static_cast<const char*>(pointer);
    const auto found = by_start_.lower_bound(address);
    if (found == by_start_.end() || address >= found->first + found->second.bytes) return std::nullopt;
    return found->second.device;
  }

  size_t available_on(int device) {
    const std::scoped_lock lock(mutex_);
    size_t available = faults.out_of_memory ? 0 : kDeviceBytes;
    for (const auto& [start, allocation] : by_start_) {
      if (allocation.device == device) available -= std::min(available, allocation.bytes);
    }
    return available;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, Allocation, std::greater<>> by_start_;
};

std::string name_of(std::optional<int> place) {
  return !place ? "host" : place == kPinned ? "pinned" : "cuda:" + std::to_string(*place);
}

}  // namespace
}  // namespace simulator

using namespace simulator;

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  if (const auto error = use_device_unsafely()) return error;
  if (bytes > forever<Allocations>().available_on(current_device())) return fail(cudaErrorMemoryAllocation);
  ++counters.allocations;
  return forever<Allocations>().allocate(pointer, bytes, current_device());
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  if (const auto error = use_device_unsafely()) return error;
  ++counters.pinned_allocations;
  return forever<Allocations>().allocate(pointer, bytes, kPinned);
}

cudaError_t cudaFree(void* pointer) {
  return forever<Allocations>().release(pointer);
}

cudaError_t cudaFreeHost(void* pointer) {
  return forever<Allocations>().release(pointer);
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  *available = forever<Allocations>().available_on(current_device());
  *total = kDeviceBytes;
  return use_device();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const auto place = forever<Allocations>().place_of(pointer);
  *attributes = {};
  if (!place) return cudaSuccess;
  attributes->type = place == kPinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->device = std::max(*place, 0);
  attributes->devicePointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (const auto error = use_device()) return error;
  const auto from = forever<Allocations>().place_of(source);
  const auto to = forever<Allocations>().place_of(target);
  ++(from <= kPinned ? counters.copies_to_device
     : to <= kPinned ? counters.copies_to_host
                     : counters.copies_on_device);
  if (is_tracing)
    trace(event_on("copy", stream).set("from", name_of(from)).set("to", name_of(to)).set("bytes", bytes));

  // Pageable memory belongs to the caller again on return: CUDA stages what it reads, and waits to write.
  // A graph does neither.
  const bool is_captured = is_capturing(stream);
  Work copy{nullptr, cudaGraphNodeTypeMemcpy, target, source};
  if (bytes <= kMaxMovedBytes && (from || is_captured)) {
    copy.task = [=] { std::memmove(target, source, bytes); };
  } else if (bytes <= kMaxMovedBytes) {
    copy.task = [=, staged = std::string(static_cast<const char*>(source), bytes)] {
      std::memcpy(target, staged.data(), bytes);
    };
  }
  const cudaError_t error = submit(stream, std::move(copy));
  if (!to && !is_captured) wait_until(end_of_queue());
  return error;
}

cudaError_t cudaMemcpyPeerAsync(void* target, int /*target_device*/, const void* source,
                                int /*source_device*/, size_t bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width * height > kMaxMovedBytes) return cudaMemcpyAsync(target, source, width * height, kind, stream);
  for (size_t row = 0; row < height; ++row) {
    const auto error =
        cudaMemcpyAsync(static_cast<char*>(target) + row * target_pitch,
                        static_cast<const char*>(source) + row * source_pitch, width, kind, stream);
    if (error) return error;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  const auto error = cudaMemcpyAsync(target, source, bytes, kind, nullptr);
  return error ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  if (const auto error = use_device()) return error;
  const Task task = bytes > kMaxMovedBytes ? Task() : [=] { std::memset(target, value, bytes); };
  return submit(stream, {task, cudaGraphNodeTypeMemset});
}

cudaError_t cudaMemset(void* target, int value, size_t bytes) {
  return cudaMemsetAsync(target, value, bytes, nullptr);
}
