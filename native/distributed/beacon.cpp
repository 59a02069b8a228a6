// Shows other ranks, through a store, where this one is stuck. A thread writes the value only once it has
// stayed the same for a while, so a rank that keeps moving pays for nothing but an atomic store.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/exports.h"
#include "distributed/group.h"

namespace fulmen {
namespace {

constexpr Milliseconds kTick(5);

class Beacon {
 public:
  // It has a connection of its own, because a wait in the store blocks the one that it is made on.
  Beacon(c10d::Store& store, std::string key)
      : store_(store.clone()),
        key_(std::move(key)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void set(int64_t value) { value_ = value; }

 private:
  void run(const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleeper;
    int64_t seen = 0, written = 0;
    while (!sleeper.wait_for(lock, stop, kTick, [&] { return stop.stop_requested(); })) {
      const int64_t value = value_;
      if (std::exchange(seen, value) != value || value == written) continue;
      try {
        store_->set(key_, std::to_string(written = value));
      } catch (const std::exception&) {
        return;  // The store has gone with rank 0, which the next collective reports.
      }
    }
  }

  const c10::intrusive_ptr<c10d::Store> store_;
  const std::string key_;
  std::atomic<int64_t> value_ = 0;
  std::jthread thread_;  // Last, so that it is joined before the rest goes.
};

using HeldBeacon = Closable<std::shared_ptr<Beacon>>;

}  // namespace

template <>
struct Convert<HeldBeacon> : ConvertOpaque<HeldBeacon, 0x7d3a60f1c8e2b495> {};

void export_beacon(Exports& exports) {
  exports.function("startBeacon", [](const Store& store, const std::string& key) {
    return HeldBeacon(std::make_shared<Beacon>(*store.get(), key));
  });
  exports.unordered("setBeacon", [](const HeldBeacon& beacon, int64_t value) { beacon->set(value); });
  exports.function("closeBeacon", [](const HeldBeacon& beacon) { beacon.close(); });
}

}  // namespace fulmen
