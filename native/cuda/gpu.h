// A GPU as an argument from JavaScript, and the lock around captures.
#pragma once

#include <ATen/Context.h>
#include <c10/cuda/CUDAFunctions.h>

#include <mutex>

#include "core/convert.h"

namespace fulmen {

// Held while any thread captures a graph, which it would spoil to wait for the whole GPU or to empty the
// cache.
inline std::recursive_mutex& capture_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

// The index of a GPU that exists. libtorch indexes arrays with it, and those arrays are made on first use.
struct Gpu {
  c10::DeviceIndex index;

  c10::Device device() const { return {c10::kCUDA, index}; }
};

template <>
struct Convert<Gpu> {
  static Gpu read(Napi::Value value) {
    const int64_t index = Convert<int64_t>::read(value);
    const int64_t count{c10::cuda::device_count()};
    TORCH_CHECK_INDEX(index >= 0 && index < count, "There is no cuda:", index, ": found ", count, " GPUs.");
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return {static_cast<c10::DeviceIndex>(index)};
  }
};

}  // namespace fulmen
