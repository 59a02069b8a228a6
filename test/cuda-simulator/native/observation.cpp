#include "observation.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace simulator {
namespace {

struct Trace {
  std::mutex mutex;
  std::string events;
};

std::FILE* open_log() {
  const char* const folder = std::getenv("CUDA_SIMULATOR_LOG");
  return folder ? std::fopen((folder + ('/' + std::to_string(getpid()))).c_str(), "ae") : nullptr;
}

}  // namespace

Counters counters;
Faults faults;
std::atomic<bool> is_tracing;

void trace(const Json& event) {
  if (!is_tracing) return;
  auto& [mutex, events] = forever<Trace>();
  const std::scoped_lock lock(mutex);
  events += (events.empty() ? "" : ",") + event.text();
}

void log(const Json& event) {
  trace(event);
  static std::FILE* const file = open_log();
  if (!file) return;
  std::fputs((event.text() + '\n').c_str(), file);
  std::fflush(file);
}

std::string take_trace() {
  auto& [mutex, events] = forever<Trace>();
  const std::scoped_lock lock(mutex);
  return '[' + std::exchange(events, "") + ']';
}

}  // namespace simulator
