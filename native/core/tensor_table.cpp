#include "core/tensor_table.h"

#include <algorithm>
#include <utility>

namespace fulmen {
namespace {

constexpr int kIndexBits = 26;
constexpr uint32_t kMaxSlots = 1U << kIndexBits;
constexpr uint32_t kMaxGeneration = (1U << (53 - kIndexBits)) - 1;

// What a tensor costs beyond its elements: its TensorImpl, its storage record and its graph node.
constexpr int64_t kOverheadBytes = 1024;
// Sweeping is paid for by allocation: this many watches are checked for each kOverheadBytes.
constexpr int64_t kSweepRate = 2;

uint32_t index_of(Handle handle) {
  return static_cast<uint32_t>(handle & (kMaxSlots - 1));
}

int64_t weigh(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_meta()) return kOverheadBytes;
  // An expanded tensor has more elements than its storage, and a slice has fewer.
  const auto item = static_cast<int64_t>(tensor.itemsize());
  return kOverheadBytes +
         item * std::min(tensor.numel(), static_cast<int64_t>(tensor.storage().nbytes()) / item);
}

}  // namespace

Handle TensorTable::add(at::Tensor tensor) {
  if (vacant_.empty()) {
    TORCH_CHECK(slots_.size() < kMaxSlots, "More than ", kMaxSlots, " tensors are alive at once.");
    vacant_.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.emplace_back();
  }
  const uint32_t index = vacant_.back();
  vacant_.pop_back();
  slots_[index].tensor = std::move(tensor);
  ++live_;
  return (static_cast<Handle>(slots_[index].generation) << kIndexBits) | index;
}

const TensorTable::Slot* TensorTable::find(Handle handle) const {
  if (index_of(handle) >= slots_.size()) return nullptr;
  const Slot& slot = slots_[index_of(handle)];
  return slot.generation == (handle >> kIndexBits) && slot.tensor.defined() ? &slot : nullptr;
}

at::Tensor TensorTable::get(Handle handle) const {
  const Slot* slot = find(handle);
  TORCH_CHECK(slot, "This tensor has been freed.");
  return slot->tensor;
}

void TensorTable::release(Handle handle) {
  if (find(handle) != nullptr) release_slot(index_of(handle));
}

void TensorTable::release_slot(uint32_t index) {
  Slot& slot = slots_[index];
  if (slot.watch != 0) {
    const Watch watch = std::exchange(watches_[slot.watch - 1], watches_.back());
    slots_[watches_.back().slot].watch = slot.watch;
    watches_.pop_back();
    slot.watch = 0;
    int64_t total = 0;
    napi_adjust_external_memory(env_, -watch.bytes, &total);
    napi_delete_reference(env_, watch.owner);  // Also cancels the finalizer, if it has yet to run.
  }
  slot.tensor.reset();
  --live_;
  // A slot that has used up its generations is retired, so no handle is ever issued twice.
  if (slot.generation++ < kMaxGeneration) vacant_.push_back(index);
}

void TensorTable::release_with(Handle handle, Napi::Object owner) {
  const Slot* slot = find(handle);
  if (slot == nullptr || slot->watch != 0) return;
  Watch watch{.owner = nullptr, .slot = index_of(handle), .bytes = weigh(slot->tensor)};

  // The finalizer frees the tensor in a program that goes idle. It needs a turn of the event loop, so a
  // loop that never yields relies on the sweep below.
  const auto finalize = [](napi_env, void* table, void* index) {
    static_cast<TensorTable*>(table)->release_slot(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(index)));
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the hint carries a number, and is never dereferenced.
  void* hint = reinterpret_cast<void*>(static_cast<uintptr_t>(watch.slot));
  TORCH_CHECK(napi_add_finalizer(env_, owner, this, finalize, hint, &watch.owner) == napi_ok,
              "Could not hand a tensor to the garbage collector.");
  watches_.push_back(watch);
  slots_[watch.slot].watch = static_cast<uint32_t>(watches_.size());

  int64_t total = 0;
  napi_adjust_external_memory(env_, watch.bytes, &total);
  sweep(static_cast<size_t>(kSweepRate * (watch.bytes / kOverheadBytes)));
}

// Goes round the watches until it has passed `budget` live ones. Freeing is not counted against the
// budget, because each tensor is freed only once.
void TensorTable::sweep(size_t budget) {
  const Napi::HandleScope scope(env_);
  for (size_t passed = 0; passed < std::min(budget, watches_.size());) {
    if (cursor_ >= watches_.size()) cursor_ = 0;
    napi_value owner = nullptr;
    if (napi_get_reference_value(env_, watches_[cursor_].owner, &owner) == napi_ok && owner == nullptr) {
      release_slot(watches_[cursor_].slot);
    } else {
      ++cursor_;
      ++passed;
    }
  }
}

size_t TensorTable::size() {
  cursor_ = 0;
  sweep(watches_.size());
  return live_;
}

}  // namespace fulmen
