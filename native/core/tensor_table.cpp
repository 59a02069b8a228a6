#include "core/tensor_table.h"

#include <algorithm>
#include <utility>

namespace fulmen {
namespace {

constexpr int kIndexBits = 26;
constexpr uint32_t kMaxSlots = 1U << kIndexBits;
constexpr int kGenerationShift = 1 + kIndexBits;
constexpr uint32_t kMaxGeneration = (1U << (53 - kGenerationShift)) - 1;

// What a tensor costs beyond its elements: its TensorImpl, its storage record and its graph node.
constexpr int64_t kOverheadBytes = 1024;
// Sweeping is paid for by allocation: this many watches are checked for each kOverheadBytes.
constexpr int64_t kSweepRate = 2;

// Below this, a weak reference costs more time than the memory is worth.
constexpr size_t kLargeBytes = 1 << 20;
constexpr int64_t kBytesPerCollection = 64 << 20;
// V8 promotes what survives two young collections, so an operator's result must be able to die between them.
constexpr int64_t kTensorsPerCollection = 3;
// An accelerator fills memory so much faster that it may collect only this much more rarely.
constexpr int64_t kAcceleratorDiscount = 16;

uint32_t index_of(Handle handle) {
  return static_cast<uint32_t>((handle >> 1) & (kMaxSlots - 1));
}

size_t sweep_budget(int64_t bytes) {
  return static_cast<size_t>(kSweepRate * (bytes / kOverheadBytes));
}

bool is_large(const at::Tensor& tensor) {
  return tensor.has_storage() && !tensor.is_meta() && tensor.storage().nbytes() >= kLargeBytes;
}

int64_t weigh(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_meta()) return kOverheadBytes;
  // An expanded tensor has more elements than its storage, and a slice has fewer.
  const auto item = static_cast<int64_t>(tensor.itemsize());
  return kOverheadBytes +
         item * std::min(tensor.numel(), static_cast<int64_t>(tensor.storage().nbytes()) / item);
}

// What a new tensor counts towards the next collection: nothing, if another tensor or a graph holds its
// memory.
int64_t collectable_bytes(const at::Tensor& tensor) {
  // Operators such as `linear` return a view of a result that nothing else holds.
  const bool owns_base = tensor.is_view() && tensor._base().use_count() == 1;
  if (!tensor.has_storage() || tensor.storage().use_count() > (owns_base ? 2U : 1U)) return 0;
  return weigh(tensor) / (tensor.is_cpu() ? 1 : kAcceleratorDiscount);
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
  const Handle large = is_large(tensor) ? 1 : 0;
  slots_[index].tensor = std::move(tensor);
  ++live_;
  return (static_cast<Handle>(slots_[index].generation) << kGenerationShift) | (Handle{index} << 1) | large;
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

void TensorTable::release(Handle handle) {
  if (find(handle) != nullptr) release_slot(index_of(handle));
}

void TensorTable::release_slot(uint32_t index) {
  Slot& slot = slots_[index];
  if (slot.watch != 0) {
    Watch watch = std::exchange(watches_[slot.watch - 1], watches_.back());
    slots_[watches_.back().slot].watch = slot.watch;
    watches_.pop_back();
    slot.watch = 0;
    stop_waiting(watch);
    int64_t total = 0;
    napi_adjust_external_memory(env_, -watch.reported, &total);
    napi_delete_reference(env_, watch.owner);  // Also cancels the finalizer, if it has yet to run.
  }
  slot.tensor.reset();
  --live_;
  // A slot that has used up its generations is retired, so no handle is ever issued twice.
  if (slot.generation++ < kMaxGeneration) vacant_.push_back(index);
}

TensorTable::Watch& TensorTable::watch(uint32_t index, Napi::Object owner) {
  if (slots_[index].watch != 0) return watches_[slots_[index].watch - 1];

  // The finalizer frees the tensor in a program that goes idle. It needs a turn of the event loop, so a
  // loop that never yields relies on sweeps.
  const auto finalize = [](napi_env, void* table, void* hint) {
    static_cast<TensorTable*>(table)->release_slot(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(hint)));
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the hint carries a number, and is never dereferenced.
  void* hint = reinterpret_cast<void*>(static_cast<uintptr_t>(index));
  napi_ref reference = nullptr;
  TORCH_CHECK(napi_add_finalizer(env_, owner, this, finalize, hint, &reference) == napi_ok,
              "Could not hand a tensor to the garbage collector.");
  watches_.push_back({.owner = reference, .slot = index});
  slots_[index].watch = static_cast<uint32_t>(watches_.size());
  return watches_.back();
}

void TensorTable::release_with(Handle handle, Napi::Object owner) {
  const Slot* slot = find(handle);
  if (slot == nullptr) return;
  Watch& watched = watch(index_of(handle), owner);
  if (watched.reported != 0) return;
  const int64_t bytes = watched.reported = weigh(slot->tensor);
  stop_waiting(watched);
  int64_t total = 0;
  napi_adjust_external_memory(env_, bytes, &total);
  sweep(sweep_budget(bytes));
}

bool TensorTable::hold_weakly(Handle handle, Napi::Object owner) {
  const Slot* slot = find(handle);
  if (slot == nullptr || slot->watch != 0) return false;
  const int64_t bytes = watch(index_of(handle), owner).waiting = collectable_bytes(slot->tensor);
  waiting_ += bytes;
  return waiting_ >= std::max(kBytesPerCollection, kTensorsPerCollection * bytes);
}

void TensorTable::stop_waiting(Watch& watch) {
  waiting_ = std::max<int64_t>(waiting_ - std::exchange(watch.waiting, 0), 0);
}

Napi::Value TensorTable::owner_of(Handle handle) {
  const Slot* slot = find(handle);
  if (slot != nullptr && slot->watch != 0) {
    napi_value owner = nullptr;
    napi_get_reference_value(env_, watches_[slot->watch - 1].owner, &owner);
    if (owner != nullptr) return {env_, owner};
    release_slot(index_of(handle));
  }
  return Napi::Env(env_).Undefined();
}

void TensorTable::sweep_collected() {
  sweep(sweep_budget(waiting_));
  waiting_ = 0;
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
