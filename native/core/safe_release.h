// Freeing memory that a GPU's stream has used records an event on that stream. After a device-side assert
// that throws, inside a destructor, which ends the process. So such memory gets a deleter that leaks it
// instead.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/Tensor.h>

#include <atomic>

namespace fulmen {

// The deleter that stands in for that of `kDevice`'s caching allocator, or for the CPU, of the pinned one.
template <c10::DeviceType kDevice>
class SafeDeleter {
 public:
  static void install(c10::DataPtr& memory) {
    c10::DeleterFnPtr unknown = nullptr;
    original_.compare_exchange_strong(unknown, memory.get_deleter());
    (void)memory.compare_exchange_deleter(original_, release);
  }

  static void remove(c10::DataPtr& memory) { (void)memory.compare_exchange_deleter(release, original_); }

 private:
  static void release(void* context) noexcept {
    // The allocator warns before it throws, and a finalizer must not call into JavaScript.
    struct : c10::WarningHandler {
      void process(const c10::Warning& /*warning*/) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
    try {
      original_.load()(context);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
                                   // Every later use of the GPU throws it again.
    }
  }

  static inline std::atomic<c10::DeleterFnPtr> original_ = nullptr;
};

// The memory of `tensor` if `allocator` gave it, and otherwise null.
inline c10::DataPtr* memory_from(const c10::Allocator* allocator, const at::Tensor& tensor) {
  if (allocator == nullptr || !tensor.has_storage()) return nullptr;
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  return storage.allocator() == allocator && storage.nbytes() > 0 ? &storage._mutable_data_ptr_no_checks()
                                                                  : nullptr;
}

// Any copy may put a pinned tensor on a stream, so every tensor that reaches JavaScript passes here.
inline void release_safely_if_pinned(const at::Tensor& tensor) {
  if (auto* memory = memory_from(at::getHostAllocator(c10::kCUDA), tensor))
    SafeDeleter<c10::kCPU>::install(*memory);
}

// `Tensor::record_stream`. The allocator passes over memory that does not have its own deleter.
inline void record_stream(const at::Tensor& tensor, c10::Stream stream) {
  auto* memory = tensor.is_cuda() ? memory_from(c10::GetAllocator(c10::kCUDA), tensor) : nullptr;
  if (memory) SafeDeleter<c10::kCUDA>::remove(*memory);
  tensor.record_stream(stream);
  if (memory) SafeDeleter<c10::kCUDA>::install(*memory);
}

}  // namespace fulmen
