// The queue of the GPUs' work, and the thread that runs what cannot run at once.
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "gpu.h"

namespace simulator {
namespace {

class Queue {
 public:
  void add(Task task, bool may_run_here) {
    const std::scoped_lock lock(mutex_);
    if (may_run_here && finished_ == added_) return task();
    if (added_++ == 0) std::thread([this] { work(); }).detach();
    tasks_.push_back(std::move(task));
    changed_.notify_all();
  }

  uint64_t added() const { return added_; }
  uint64_t finished() const { return finished_; }

  void wait_until(uint64_t position) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ >= position; });
  }

 private:
  void work() {
    for (std::unique_lock lock(mutex_);; ++finished_, changed_.notify_all()) {
      changed_.wait(lock, [&] { return !tasks_.empty(); });
      const Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::atomic<uint64_t> added_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace

void run_in_order(Task task) {
  forever<Queue>().add(std::move(task), true);
}

void run_in_background(Task task) {
  forever<Queue>().add(std::move(task), false);
}

uint64_t end_of_queue() {
  return forever<Queue>().added();
}

bool has_reached(uint64_t position) {
  return forever<Queue>().finished() >= position;
}

void wait_until(uint64_t position) {
  forever<Queue>().wait_until(position);
}

}  // namespace simulator
