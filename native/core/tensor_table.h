// The tensors that JavaScript holds, each behind a numeric handle.
#pragma once

#include <ATen/core/Tensor.h>
#include <napi.h>

#include <cstdint>
#include <vector>

namespace fulmen {

// A slot's index in the low bits and its generation above, so that a stale handle never names another
// tensor. It fits a JavaScript number, and 0 is never valid.
using Handle = int64_t;

class TensorTable {
 public:
  explicit TensorTable(napi_env env) : env_(env) {}

  Handle add(at::Tensor tensor);

  // Returns a reference of the caller's own: a hook may free the handle while the tensor is in use.
  at::Tensor get(Handle handle) const;

  // Does nothing for a handle that is already free.
  void release(Handle handle);

  // Frees `handle` once `owner` has been collected, and tells V8 what that would gain.
  void release_with(Handle handle, Napi::Object owner);

  // The number of live handles, not counting those whose owner has been collected.
  size_t size();

 private:
  struct Slot {
    at::Tensor tensor;
    uint32_t generation = 1;
    uint32_t watch = 0;  // One past the index in `watches_`, or 0 while no owner is watched.
  };

  struct Watch {
    napi_ref owner;
    uint32_t slot;
    int64_t bytes;
  };

  const Slot* find(Handle handle) const;
  void release_slot(uint32_t index);
  void sweep(size_t budget);

  napi_env env_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> vacant_;
  std::vector<Watch> watches_;
  size_t cursor_ = 0;
  size_t live_ = 0;
};

}  // namespace fulmen
