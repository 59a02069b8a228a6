// The tensors that JavaScript holds, each behind a numeric handle.
#pragma once

#include <ATen/core/Tensor.h>
#include <napi.h>

#include <cstdint>
#include <vector>

namespace fulmen {

// From the lowest bit: whether the tensor's storage is large, a slot's index, and the slot's generation, so
// that a stale handle never names another tensor. It fits a JavaScript number, and 0 is never valid.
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

  // Frees `handle` if `owner` is collected before a scope frees it. Gives whether so much now waits for a
  // scope that a collection is worth its time. V8 is not told of these bytes, which would start full
  // collections.
  bool hold_weakly(Handle handle, Napi::Object owner);

  // The owner of a handle that is watched, or undefined if it has gone, in which case so has the handle.
  Napi::Value owner_of(Handle handle);

  // Frees what a collection that `hold_weakly` asked for has found.
  void sweep_collected();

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
    int64_t reported = 0;  // The bytes that V8 has been told of.
    int64_t waiting = 0;   // Its share of `waiting_`.
  };

  const Slot* find(Handle handle) const;
  Watch& watch(uint32_t index, Napi::Object owner);
  void stop_waiting(Watch& watch);
  void release_slot(uint32_t index);
  void sweep(size_t budget);

  napi_env env_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> vacant_;
  std::vector<Watch> watches_;
  size_t cursor_ = 0;
  size_t live_ = 0;
  int64_t waiting_ = 0;  // How much the weakly held tensors have grown since the last collection, in bytes.
};

}  // namespace fulmen
