// A step frees its activations and the next asks for the same sizes again. glibc hands such blocks back to
// the kernel, which must then fault in and zero every page anew. This allocator keeps them for a while
// instead.
#include "core/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>

#include "core/exports.h"

namespace fulmen {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;
constexpr size_t kSmallestCached = kMebibyte / 16;
constexpr size_t kSmallestOnHugePages = 4 * kMebibyte;
constexpr size_t kMaxCachedBytes = 256 * kMebibyte;
constexpr size_t kSparinglyCachedBytes = 48 * kMebibyte;
constexpr size_t kMaxCachedBlocks = 1024;
constexpr size_t kMaxBytes = size_t{1} << 62;

// Never destroyed, because a tensor may outlive the thread that made it.
std::atomic<int64_t>& account_of_this_thread() {
  static thread_local auto* const account = new std::atomic<int64_t>(0);
  return *account;
}

// What `malloc` gave. A copy lies just before a tensor's elements, because some kernels free by pointer
// alone.
struct Block {
  void* memory;
  size_t bytes;
  std::atomic<int64_t>* account = nullptr;  // Of the thread that asked for it.
  int64_t asked = 0;                        // The bytes that the tensor needs.
};

class Cache {
 public:
  static Cache& shared() {
    // Never destroyed: at exit, other threads may still be freeing tensors.
    static auto* const cache = new Cache();
    return *cache;
  }

  // The block's memory is null if there is none to be had.
  Block take(size_t bytes) {
    if (bytes < kSmallestCached) return {std::malloc(bytes), bytes};
    // Sixteen sizes to each doubling, so that batches of nearly one size share blocks.
    const size_t step = std::bit_floor(bytes) / 16;
    bytes = (bytes + step - 1) / step * step;

    const std::scoped_lock lock(mutex_);
    Block block = reuse(bytes);
    if (block.memory == nullptr) block = obtain(bytes);
    if (block.memory != nullptr) peak_ = std::max(peak_, used_ += bytes);
    return block;
  }

  void give_back(Block block) {
    if (block.bytes < kSmallestCached) return std::free(block.memory);
    const std::scoped_lock lock(mutex_);
    used_ -= block.bytes;
    if (block.bytes > limit_) return std::free(block.memory);
    idle_.push_back(block);
    idle_bytes_ += block.bytes;
    shrink_to(limit_);
  }

  void set_limit(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    shrink_to(limit_ = bytes);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    peak_ = used_;
  }

 private:
  // The block that was freed last is the likeliest to be in the processor's cache.
  Block reuse(size_t bytes) {
    const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), bytes, &Block::bytes);
    if (found == idle_.rend()) return {nullptr, bytes};
    const Block block = *found;
    idle_.erase(std::prev(found.base()));
    idle_bytes_ -= bytes;
    return block;
  }

  // Idle blocks make room first, so that they add at most a quarter to the peak.
  Block obtain(size_t bytes) {
    const size_t peak = std::max(peak_, used_ + bytes);
    shrink_to(peak + (peak / 4) - used_ - bytes);
    void* memory = std::malloc(bytes);
    if (memory == nullptr) {
      shrink_to(0);
      memory = std::malloc(bytes);
    }
    if (memory != nullptr && bytes >= kSmallestOnHugePages) prefer_huge_pages(memory, bytes);
    return {memory, bytes};
  }

  void shrink_to(size_t bytes) {
    for (; idle_bytes_ > bytes || idle_.size() > kMaxCachedBlocks; idle_.pop_front()) {
      idle_bytes_ -= idle_.front().bytes;
      std::free(idle_.front().memory);
    }
  }

  static void prefer_huge_pages(void* memory, size_t bytes) {
    if (std::align(getpagesize(), 1, memory, bytes) != nullptr) madvise(memory, bytes, MADV_HUGEPAGE);
  }

  std::mutex mutex_;
  std::deque<Block> idle_;  // From the oldest to the newest.
  size_t idle_bytes_ = 0;
  size_t used_ = 0;
  size_t peak_ = 0;
  size_t limit_ = kMaxCachedBytes;
};

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes == 0 ? nullptr : acquire(bytes);
    return {data, data, &release, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void* acquire(size_t bytes) {
    Block block = bytes < kMaxBytes ? Cache::shared().take(sizeof(Block) + c10::gAlignment + bytes) : Block{};
    TORCH_CHECK_WITH(OutOfMemoryError, block.memory, "Out of host memory: ", bytes, " bytes were asked for.");
    block.account = &account_of_this_thread();
    *block.account += static_cast<int64_t>(block.bytes);
    void* data = static_cast<Block*>(block.memory) + 1;
    size_t room = block.bytes - sizeof(Block);
    std::align(c10::gAlignment, bytes, data, room);
    block.asked = static_cast<int64_t>(bytes);
    static_cast<Block*>(data)[-1] = block;
    tell_profiler(data, block.asked, *block.account);
    return data;
  }

  static void release(void* data) {
    if (data == nullptr) return;
    const Block block = static_cast<Block*>(data)[-1];
    *block.account -= static_cast<int64_t>(block.bytes);
    tell_profiler(data, -block.asked, *block.account);
    Cache::shared().give_back(block);
  }

  static void tell_profiler(void* data, int64_t change, int64_t total) {
    if (c10::memoryProfilingEnabled()) c10::reportMemoryUsageToProfiler(data, change, total, 0, c10::kCPU);
  }
};

// Once for the process, before its first tensor. AddressSanitizer must see every block come and go.
void install() {
#ifndef __SANITIZE_ADDRESS__
  static std::once_flag once;
  std::call_once(once, [] {
    if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) c10::SetCPUAllocator(new Allocator());
  });
#endif
}

}  // namespace

int64_t host_bytes_of_this_thread() {
  return account_of_this_thread();
}

void cache_sparingly(bool sparingly) {
  Cache::shared().set_limit(sparingly ? kSparinglyCachedBytes : kMaxCachedBytes);
}

void export_allocator(Exports& exports) {
  install();
  exports.function("emptyHostCache", [] { Cache::shared().clear(); });
}

}  // namespace fulmen
