// What tests see of the simulator, and what they can make it do: counters, a trace and faults.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace simulator {

// State lives until the process ends, because libtorch calls in from static constructors and destructors.
template <typename T>
T& forever() {
  static T* const instance = new T;
  return *instance;
}

// A flat JSON object. No text that the simulator reports needs escaping.
class Json {
 public:
  Json& set(std::string_view key, std::string_view text) { return raw(key, '"' + std::string(text) + '"'); }
  Json& set(std::string_view key, int64_t number) { return raw(key, std::to_string(number)); }
  Json& raw(std::string_view key, const std::string& json) {
    fields_ += (fields_.empty() ? "\"" : ",\"") + std::string(key) + "\":" + json;
    return *this;
  }
  std::string text() const { return '{' + fields_ + '}'; }

 private:
  std::string fields_;
};

// `Counters` in index.ts says what each one counts.
struct Counters {
  std::atomic<int64_t> launches, captures, graph_launches, syncs, copies_to_device, copies_to_host,
      copies_on_device, allocations, pinned_allocations, collectives, dropout_inits;
};
extern Counters counters;

// Events go to the trace while a test records one. Contexts and NCCL calls also go to this process's file in
// the folder CUDA_SIMULATOR_LOG, which outlives a rank that is killed.
extern std::atomic<bool> is_tracing;
void trace(const Json& event);
void log(const Json& event);
// The events so far, as a JSON array. It empties the trace.
std::string take_trace();

// `Fault` in index.ts says what each one does.
struct Faults {
  std::atomic<bool> out_of_memory, device_assert, refused_capture, nccl_error, nccl_hang, killed_in_nccl_init;
};
extern Faults faults;

}  // namespace simulator
