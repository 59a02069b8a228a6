// The tensors that JavaScript holds, each behind a numeric handle.
#pragma once

#include <ATen/core/Tensor.h>
#include <napi.h>

#include <cstdint>
#include <functional>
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

  // The tensor of `handle`, which may be replaced, or null if it is free. Adding a tensor moves it.
  at::Tensor* place_of(Handle handle);

  // Frees `handle`, and gives its tensor. That is undefined if the handle was already free.
  at::Tensor release(Handle handle);

  // Frees `handle` once `owner` has been collected.
  void hold_weakly(Handle handle, Napi::Object owner);

  // The owner of a handle that is held weakly. It is null for any other, and if the owner has been collected.
  napi_value owner_of(Handle handle) const;

  using Promoted = std::function<void(const at::Tensor&)>;

  // Frees the young handles whose owners a minor collection took. A handle is young until it has lived
  // through two of these sweeps, which is when V8 promotes its owner.
  void sweep_young(const Promoted& promoted);

  // Frees every handle whose owner has been collected. A full collection promotes all that it leaves.
  void sweep_all(const Promoted& promoted);

  // Calls `visit` with each tensor that may be in use, and its owner. That is null unless it is held weakly.
  void for_each(const std::function<void(const at::Tensor&, napi_value)>& visit) const;

  size_t size() const { return live_; }

  // How many handles have been given to `hold_weakly` since the last sweep, and whether any is still young.
  size_t newly_held() const { return newborn_.size(); }
  bool has_young() const { return !newborn_.empty() || !survivors_.empty(); }

  // Called with each tensor before it has a handle. It may sweep.
  std::function<void(const at::Tensor&)> before_add;

  // If set, it gets each handle that is issued.
  std::vector<Handle>* journal = nullptr;

 private:
  struct Slot {
    at::Tensor tensor;
    napi_ref owner = nullptr;
    uint32_t generation = 1;
  };

  const Slot* find(Handle handle) const;
  napi_value owner_of(const Slot& slot) const;
  at::Tensor release_slot(uint32_t index);
  bool survives(Handle handle);

  napi_env env_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> vacant_;
  std::vector<Handle> newborn_;    // Held weakly since the last sweep.
  std::vector<Handle> survivors_;  // Lived through one sweep.
  size_t live_ = 0;
};

}  // namespace fulmen
