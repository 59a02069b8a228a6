// Decides when V8 collects, so that tensors which JavaScript cannot reach do not pile up.
//
// V8 is never told of a tensor's bytes, because it answers those with full collections, whose cost grows with
// the program's heap. This file reads the allocators instead. A minor collection, whose cost does not, runs
// when their use has grown. What survives two of those is promoted, and only a full collection can free it.
// One runs when much has been promoted and more is in use than the job has been shown to need.
#include "core/collector.h"

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/library.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <utility>

#include "capture/device_graphs.h"
#include "core/allocator.h"
#include "core/exports.h"

namespace fulmen {

// How much growth each kind of collection waits for.
struct Budgets {
  int64_t between_steps;  // A minor one, at the end of a step.
  int64_t within_step;    // A minor one, at any time.
  int64_t full;  // A full one that can wait, which also waits for `1 / full_divisor` of the job's size.
  int64_t full_divisor;
  int64_t urgent;  // A full one at once, which also waits for half of the job's size.
};

// The memory of one device.
struct Pool {
  at::Device device;
  c10::DeviceAllocator* allocator;  // Null for the host.
  Budgets budgets;
  int64_t after_minor = 0;  // The least use since the last minor collection.
  int64_t after_step = 0;   // The least use since the last one at the end of a step.
  int64_t step_peak = 0;    // The most that a minor collection has left in this step.
  int64_t promoted = 0;     // What the tensors promoted since the last full collection hold, at most.
  int64_t job_size = 0;     // The highest `step_peak`, less the garbage that a full collection found in it.
  int64_t spare = -1;       // What the device has beyond `job_size`, or -1 until that is needed.
  int64_t recent = 0;       // The size of the largest recent tensor. It decays.
};

namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;

// What no allocator sees: a handle with its TensorImpl and storage record, and a node of a graph.
constexpr int64_t kHandleBytes = 1024;
constexpr int64_t kNodeBytes = 512;

// The allocators are read for each tensor of this size, and once in so many smaller ones.
constexpr int64_t kNoticeableBytes = kMiB / 16;
constexpr int kSmallTensorsPerReading = 16;

constexpr size_t kHandlesPerCollection = 4096;
// Minor collections are spaced by several of the recent large tensors, which lets a block's input die between
// one and the next and so escape promotion.
constexpr int64_t kTensorsPerCollection = 4;
// A full collection promotes the temporaries that are alive, so it waits for the end of a step. A loop that
// marks none is taken to have one after this many minor collections.
constexpr int kCollectionsPerStep = 32;
// A full collection that is not urgent waits this many times as long as it is expected to take.
constexpr int kRestPerFullCollection = 30;
constexpr std::chrono::nanoseconds kMarkingPerHeapByte{1};

constexpr Budgets kHostBudgets{4 * kMiB, 64 * kMiB, 8 * kMiB, 16, 128 * kMiB};
// An accelerator fills its memory far faster, and running out of it is an error that can be answered.
constexpr Budgets kAcceleratorBudgets{64 * kMiB, 4096 * kMiB, 512 * kMiB, 2, kUnlimited};

// The bytes that `tensor` added to its device: none, if it shares another tensor's memory.
int64_t new_bytes(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_meta()) return 0;
  // A compiled step's placeholder has a size and no memory, and to read a GPU's allocator is slow.
  if (tensor.is_cuda() && tensor.storage().data() == nullptr) return 0;
  const auto bytes = static_cast<int64_t>(tensor.storage().nbytes());
  if (bytes < kNoticeableBytes) return bytes;
  // Operators such as `linear` return a view of a result that nothing else holds.
  const bool owns_base = tensor.is_view() && tensor._base().use_count() == 1;
  return tensor.storage().use_count() > (owns_base ? 2U : 1U) ? 0 : bytes;
}

}  // namespace

class Collector {
 public:
  explicit Collector(Instance& instance) : instance_(instance) {}

  // Runs before `tensor` has a JavaScript object, so that the object does not age by this collection.
  void before_add(const at::Tensor& tensor) {
    const int64_t bytes = new_bytes(tensor);
    if (bytes < kNoticeableBytes && ++unread_ < kSmallTensorsPerReading) return;
    unread_ = 0;
    Pool& pool = pool_of(tensor.device());
    pool.recent = std::max(bytes, pool.recent - (pool.recent / 16));
    if (instance_.tensors.newly_held() >= kHandlesPerCollection || is_due(pool) ||
        (&pool != &host() && is_due(host()))) {
      collect_young();
      if (++collections_in_step_ >= kCollectionsPerStep) return close_step();
      if (std::ranges::any_of(pools_, [&](Pool& each) { return is_urgent(each); })) collect_all();
    }
  }

  // Memory peaks as a backward pass starts, and no collection runs during one.
  void before_backward() {
    const auto is_large = [](const Pool& pool) {
      return kTensorsPerCollection * pool.recent >= pool.budgets.within_step;
    };
    if (std::ranges::any_of(pools_, is_large)) collect_young();
    // In a loop that marks no steps, this is the quietest moment.
    if (!std::exchange(has_ended_step_, false) && collections_in_step_ > 0) close_step();
  }

  void end_step() {
    has_ended_step_ = true;
    const auto has_grown = [&](Pool& pool) {
      return growth(pool, pool.after_step) >= pool.budgets.between_steps;
    };
    if (collections_in_step_ == 0 && std::ranges::none_of(pools_, has_grown)) return;
    collect_young();
    close_step();
    for (Pool& pool : pools_) pool.after_step = in_use(pool);
  }

  void collect_young() {
    bool holds_graph = false;
    if (instance_.tensors.has_young() && ask_v8("collectYoung")) {
      instance_.tensors.sweep_young([&](const at::Tensor& tensor) {
        count_promoted(tensor);
        holds_graph |= !tensor.is_leaf();
      });
    }
    if (holds_graph) promoted_graphs_ += recent_graphs();
    first_recent_node_ = at::sequence_number::peek();
    for (Pool& pool : pools_) {
      pool.after_minor = in_use(pool);
      pool.step_peak = std::max(pool.step_peak, pool.after_minor);
    }
  }

  void collect_all() {
    const auto start = Clock::now();
    for (Pool& pool : pools_) {
      pool.after_minor = in_use(pool);
      pool.promoted = 0;
    }
    if (!ask_v8("collectAll")) return;
    promoted_graphs_ = 0;
    instance_.tensors.sweep_all([&](const at::Tensor& tensor) { count_promoted(tensor); });
    first_recent_node_ = at::sequence_number::peek();
    for (Pool& pool : pools_) {
      const int64_t left = in_use(pool);
      const int64_t garbage = std::exchange(pool.after_minor, left) - left;
      pool.job_size = std::max({pool.job_size, pool.step_peak - garbage, left});
      pool.step_peak = left;
      pool.spare = -1;
    }
    last_full_end_ = Clock::now();
    last_full_cost_ = last_full_end_ - start;
  }

  // Whether so much is in use that garbage could be why an allocation fails.
  bool holds_much() {
    return std::ranges::any_of(pools_,
                               [&](Pool& pool) { return in_use(pool) >= kHostBudgets.within_step; }) ||
           pools_.size() > 1;
  }

 private:
  Pool& host() { return pools_.front(); }

  // A device whose allocator keeps no statistics counts as the host, where its handles are weighed.
  Pool& pool_of(at::Device device) {
    const auto found = std::ranges::find(pools_, device, &Pool::device);
    if (found != pools_.end()) return *found;
    if (device.is_cpu() || device.is_meta()) return host();
    auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()));
    if (allocator == nullptr || !allocator->initialized()) return host();
    return pools_.emplace_back(Pool{device, allocator, kAcceleratorBudgets});
  }

  int64_t in_use(const Pool& pool) const {
    if (pool.allocator != nullptr) {
      return pool.allocator->getDeviceStats(pool.device.index()).allocated_bytes[0].current;
    }
    return host_bytes_of_this_thread() + (kHandleBytes * static_cast<int64_t>(instance_.tensors.size())) +
           recent_graphs() + promoted_graphs_;
  }

  // An upper bound on the graphs that were built since the last collection.
  int64_t recent_graphs() const {
    return kNodeBytes * static_cast<int64_t>(at::sequence_number::peek() - first_recent_node_);
  }

  // How far use stands above `least`, which follows it down.
  int64_t growth(const Pool& pool, int64_t& least) const {
    const int64_t use = in_use(pool);
    least = std::min(least, use);
    return use - least;
  }

  // The bytes that the device could still give if it held nothing but the job.
  int64_t spare(Pool& pool) {
    if (pool.spare < 0) pool.spare = std::max<int64_t>(available(pool) + in_use(pool) - pool.job_size, 0);
    return pool.spare;
  }

  int64_t available(const Pool& pool) {
    if (pool.allocator == nullptr) return ask_number("availableMemory", kUnlimited);
    const auto stats = pool.allocator->getDeviceStats(pool.device.index());
    try {
      const auto unreserved = static_cast<int64_t>(pool.allocator->getMemoryInfo(pool.device.index()).first);
      return unreserved + stats.reserved_bytes[0].current - stats.allocated_bytes[0].current;
    } catch (const c10::Error&) {
      return kUnlimited;  // The device has failed, which the caller's own next use of it will report.
    }
  }

  // `budget`, or less on a device that is nearly full.
  int64_t affordable(Pool& pool, int64_t budget) {
    return std::min(budget, std::max(spare(pool) / 2, kHostBudgets.within_step));
  }

  bool is_due(Pool& pool) {
    const int64_t grown = growth(pool, pool.after_minor);
    if (grown < kHostBudgets.within_step) return false;
    return grown >= affordable(pool, std::max(pool.budgets.within_step, kTensorsPerCollection * pool.recent));
  }

  // An upper bound on the garbage that adds to the peak, and that only a full collection can free.
  static int64_t suspect(const Pool& pool) { return std::min(pool.promoted, pool.step_peak - pool.job_size); }

  bool exceeds(Pool& pool, int64_t budget) {
    return suspect(pool) >= kHostBudgets.full && suspect(pool) >= affordable(pool, budget);
  }

  bool is_urgent(Pool& pool) {
    return exceeds(pool,
                   std::max({pool.budgets.urgent, pool.job_size / 2, kTensorsPerCollection * pool.recent}));
  }

  // The heap may have grown since the last full collection, or there may have been none, so its size counts
  // too.
  bool is_rested() {
    const Clock::duration rest = (Clock::now() - last_full_end_) / kRestPerFullCollection;
    return rest >= last_full_cost_ && rest >= kMarkingPerHeapByte * ask_number("heapBytes", 0);
  }

  void close_step() {
    const auto needs_full = [&](Pool& pool) {
      const int64_t budget = std::max(pool.budgets.full, pool.job_size / pool.budgets.full_divisor);
      return is_urgent(pool) || (exceeds(pool, budget) && is_rested());
    };
    if (std::ranges::any_of(pools_, needs_full)) collect_all();
    collections_in_step_ = 0;
    for (Pool& pool : pools_) pool.step_peak = 0;
  }

  void count_promoted(const at::Tensor& tensor) {
    host().promoted += kHandleBytes;
    if (tensor.has_storage() && !tensor.is_meta()) {
      pool_of(tensor.device()).promoted += static_cast<int64_t>(tensor.storage().nbytes());
    }
    if (tensor.is_leaf()) return;
    // A graph can hold any amount, on any device.
    for (Pool& pool : pools_) pool.promoted = kUnlimited;
  }

  int64_t ask_number(const char* method, int64_t fallback) {
    const Napi::HandleScope scope(instance_.env);
    napi_value number = instance_.call_host(method, {});
    return number == nullptr ? fallback : Napi::Number(instance_.env, number).Int64Value();
  }

  // False while JavaScript cannot run, as when an exception is on its way out.
  bool ask_v8(const char* collection) {
    const Napi::HandleScope scope(instance_.env);
    return instance_.call_host(collection, {}) != nullptr;
  }

  Instance& instance_;
  std::deque<Pool> pools_{Pool{at::kCPU, nullptr, kHostBudgets}};
  int unread_ = 0;  // Small tensors since the allocators were last read.
  int collections_in_step_ = 0;
  bool has_ended_step_ = true;  // Since the last backward pass.
  uint64_t first_recent_node_ = at::sequence_number::peek();
  int64_t promoted_graphs_ = 0;  // An upper bound on the graphs that promoted tensors hold.
  Clock::time_point last_full_end_ = Clock::now();
  Clock::duration last_full_cost_{};
};

namespace {

// A key that libtorch leaves to modes outside itself.
constexpr c10::DispatchKey kRetry = c10::DispatchKey::TESTING_ONLY_GenericMode;

// `Instance::current` is null within a backward pass, where the engine handles warnings itself.
thread_local std::weak_ptr<Collector> retrying_collector;

// It redispatches, because the profiler would record a new call as a second one.
void call_with_retry(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kRetry);
  const c10::impl::ExcludeDispatchKeyGuard outermost_only(kRetry);
  torch::jit::Stack arguments = *stack;
  try {
    op.redispatchBoxed(keys, stack);
  } catch (const c10::OutOfMemoryError&) {
    capture::release_graphs();
    if (const auto collector = retrying_collector.lock()) collector->collect_all();
    // An operator that writes may be half done.
    if (op.schema().is_mutable()) throw;
    *stack = std::move(arguments);
    op.redispatchBoxed(keys, stack);
  }
}

}  // namespace

void collect_young(Napi::Env env) {
  Instance::of(env).collector->collect_young();
}

void collect_all(Napi::Env env) {
  capture::release_graphs();
  Instance::of(env).collector->collect_all();
}

RetryWhenOutOfMemory::RetryWhenOutOfMemory(Napi::Env env) {
  // Small operators would notice the cost of boxing.
  if (!Instance::of(env).collector->holds_much()) return;
  [[maybe_unused]] static const auto* const library = [] {
    auto* made = new torch::Library(torch::Library::IMPL, "_", kRetry, __FILE__, __LINE__);
    made->fallback(torch::CppFunction::makeFromBoxedFunction<&call_with_retry>());
    return made;
  }();
  retrying_collector = Instance::of(env).collector;
  key_.emplace(kRetry);
}

void export_collector(Exports& exports, Instance& instance) {
  instance.collector = std::make_shared<Collector>(instance);
  instance.tensors.before_add = [&](const at::Tensor& tensor) { instance.collector->before_add(tensor); };
  exports.unordered("beforeBackward", [](Napi::Env env) { Instance::of(env).collector->before_backward(); });
  exports.unordered("endStep", [](Napi::Env env) { Instance::of(env).collector->end_step(); });
  exports.unordered("collectGarbage", [](Napi::Env env) { collect_all(env); });
}

}  // namespace fulmen
