// The caching allocator's statistics and controls.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include "core/exports.h"
#include "cuda/gpu.h"

namespace fulmen {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;

void add(Napi::Object stats, const std::string& name, const Stat& stat) {
  stats.Set(name + ".current", stat.current);
  stats.Set(name + ".peak", stat.peak);
  stats.Set(name + ".allocated", stat.allocated);
  stats.Set(name + ".freed", stat.freed);
}

void add(Napi::Object stats, const std::string& name, const StatArray& pools) {
  add(stats, name + ".all", pools[0]);
  add(stats, name + ".small_pool", pools[1]);
  add(stats, name + ".large_pool", pools[2]);
}

// The keys are those of PyTorch's `memory_stats`.
Napi::Object memory_stats(Gpu gpu, Napi::Env env) {
  const auto device = allocator::getDeviceStats(gpu.index);
  auto stats = Napi::Object::New(env);
  add(stats, "allocation", device.allocation);
  add(stats, "segment", device.segment);
  add(stats, "active", device.active);
  add(stats, "inactive_split", device.inactive_split);
  add(stats, "allocated_bytes", device.allocated_bytes);
  add(stats, "reserved_bytes", device.reserved_bytes);
  add(stats, "active_bytes", device.active_bytes);
  add(stats, "inactive_split_bytes", device.inactive_split_bytes);
  add(stats, "requested_bytes", device.requested_bytes);
  add(stats, "oversize_allocations", device.oversize_allocations);
  add(stats, "oversize_segments", device.oversize_segments);
  stats.Set("num_alloc_retries", device.num_alloc_retries);
  stats.Set("num_ooms", device.num_ooms);
  stats.Set("num_sync_all_streams", device.num_sync_all_streams);
  stats.Set("num_device_alloc", device.num_device_alloc);
  stats.Set("num_device_free", device.num_device_free);
  stats.Set("max_split_size", device.max_split_size);
  return stats;
}

}  // namespace

void export_memory(Exports& exports) {
  exports.function("memoryStats", [](Gpu gpu, Napi::Env env) { return memory_stats(gpu, env); });
  exports.function("resetPeakMemoryStats", [](Gpu gpu) { allocator::resetPeakStats(gpu.index); });
  exports.function("resetAccumulatedMemoryStats",
                   [](Gpu gpu) { allocator::resetAccumulatedStats(gpu.index); });
  exports.function("emptyCache", [] {
    const std::scoped_lock lock(capture_mutex());
    allocator::emptyCache();
  });
  exports.function("setMemoryFraction", [](double fraction, Gpu gpu) {
    const c10::cuda::CUDAGuard guard(gpu.index);
    allocator::setMemoryFraction(fraction, gpu.index);
  });

  exports.function("memoryInfo", [](Gpu gpu) {
    const auto [available, total] = allocator::get()->getMemoryInfo(gpu.index);
    return std::vector{static_cast<int64_t>(available), static_cast<int64_t>(total)};
  });
}

}  // namespace fulmen
