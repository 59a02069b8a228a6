#include "core/tensor_table.h"

#include <utility>

#include "core/safe_release.h"

namespace fulmen {
namespace {

constexpr int kIndexBits = 26;
constexpr uint32_t kMaxSlots = 1U << kIndexBits;
constexpr int kGenerationShift = 1 + kIndexBits;
constexpr uint32_t kMaxGeneration = (1U << (53 - kGenerationShift)) - 1;

// A scope holds its tensors weakly from this size. Below it, a weak reference costs more than it saves.
constexpr size_t kLargeBytes = 1 << 20;

uint32_t index_of(Handle handle) {
  return static_cast<uint32_t>((handle >> 1) & (kMaxSlots - 1));
}

bool is_large(const at::Tensor& tensor) {
  return tensor.has_storage() && !tensor.is_meta() && tensor.storage().nbytes() >= kLargeBytes;
}

}  // namespace

Handle TensorTable::add(at::Tensor tensor) {
  if (before_add) before_add(tensor);
  release_safely_if_pinned(tensor);
  if (vacant_.empty()) {
    TORCH_CHECK(slots_.size() < kMaxSlots, "More than ", kMaxSlots, " tensors are alive at once.");
    vacant_.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.emplace_back();
  }
  const uint32_t index = vacant_.back();
  vacant_.pop_back();
  const Handle large = is_large(tensor) ? 1 : 0;
  slots_[index].tensor = std::move(tensor);
  ++live_;
  const Handle handle =
      (static_cast<Handle>(slots_[index].generation) << kGenerationShift) | (Handle{index} << 1) | large;
  if (journal != nullptr) journal->push_back(handle);
  return handle;
}

const TensorTable::Slot* TensorTable::find(Handle handle) const {
  if (index_of(handle) >= slots_.size()) return nullptr;
  const Slot& slot = slots_[index_of(handle)];
  return slot.generation == (handle >> kGenerationShift) && slot.tensor.defined() ? &slot : nullptr;
}

at::Tensor TensorTable::get(Handle handle) const {
  const Slot* slot = find(handle);
  TORCH_CHECK(slot, "This tensor has been freed.");
  return slot->tensor;
}

at::Tensor* TensorTable::place_of(Handle handle) {
  return find(handle) == nullptr ? nullptr : &slots_[index_of(handle)].tensor;
}

at::Tensor TensorTable::release(Handle handle) {
  return find(handle) == nullptr ? at::Tensor() : release_slot(index_of(handle));
}

at::Tensor TensorTable::release_slot(uint32_t index) {
  Slot& slot = slots_[index];
  // Deleting the reference also cancels the finalizer, if it has yet to run.
  if (slot.owner != nullptr) napi_delete_reference(env_, std::exchange(slot.owner, nullptr));
  --live_;
  // A slot that has used up its generations is retired, so no handle is ever issued twice.
  if (slot.generation++ < kMaxGeneration) vacant_.push_back(index);
  return std::exchange(slot.tensor, {});
}

void TensorTable::hold_weakly(Handle handle, Napi::Object owner) {
  const Slot* slot = find(handle);
  if (slot == nullptr || slot->owner != nullptr) return;

  // The finalizer frees what V8's own collections find. It needs a turn of the event loop, so a loop that
  // never yields relies on sweeps.
  const auto finalize = [](napi_env, void* table, void* hint) {
    static_cast<TensorTable*>(table)->release_slot(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(hint)));
  };
  const uint32_t index = index_of(handle);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the hint carries a number, and is never dereferenced.
  void* hint = reinterpret_cast<void*>(static_cast<uintptr_t>(index));
  TORCH_CHECK(napi_add_finalizer(env_, owner, this, finalize, hint, &slots_[index].owner) == napi_ok,
              "Could not hand a tensor to the garbage collector.");
  newborn_.push_back(handle);
}

napi_value TensorTable::owner_of(const Slot& slot) const {
  napi_value owner = nullptr;
  if (slot.owner != nullptr) napi_get_reference_value(env_, slot.owner, &owner);
  return owner;
}

napi_value TensorTable::owner_of(Handle handle) const {
  const Slot* slot = find(handle);
  return slot == nullptr ? nullptr : owner_of(*slot);
}

// Frees a weakly held handle unless its owner is alive.
bool TensorTable::survives(Handle handle) {
  if (owner_of(handle) != nullptr) return true;
  release(handle);
  return false;
}

void TensorTable::sweep_young(const Promoted& promoted) {
  const Napi::HandleScope scope(env_);
  for (const Handle handle : survivors_) {
    if (survives(handle)) promoted(get(handle));
  }
  survivors_.clear();
  for (const Handle handle : newborn_) {
    if (survives(handle)) survivors_.push_back(handle);
  }
  newborn_.clear();
}

void TensorTable::sweep_all(const Promoted& promoted) {
  const Napi::HandleScope scope(env_);
  for (uint32_t index = 0; index < slots_.size(); ++index) {
    if (slots_[index].owner != nullptr && owner_of(slots_[index]) == nullptr) release_slot(index);
  }
  survivors_.insert(survivors_.end(), newborn_.begin(), newborn_.end());
  newborn_.clear();
  sweep_young(promoted);
}

void TensorTable::for_each(const std::function<void(const at::Tensor&, napi_value)>& visit) const {
  for (const Slot& slot : slots_) {
    napi_value owner = owner_of(slot);
    if (slot.tensor.defined() && (owner != nullptr || slot.owner == nullptr)) visit(slot.tensor, owner);
  }
}

}  // namespace fulmen
