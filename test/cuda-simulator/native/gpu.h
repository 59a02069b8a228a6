// What the simulated libraries share: devices, errors, and the queue in which a GPU's work runs.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>
#include <vector>

#include "observation.h"

namespace simulator {

// Copies, fills and collectives of more bytes than this move no data, so they cost the host as little as they
// do with a GPU. Smaller ones do, because host code reads flags, counts and serialised objects.
constexpr size_t kMaxMovedBytes = 1U << 20U;
constexpr size_t kDeviceBytes = size_t{80} << 30U;

// devices.cpp

int current_device();
// The devices that have a context, in order.
std::vector<int> devices_in_use();
// Starts a call that needs the current device: makes its context, and gives the error that has spoilt it.
cudaError_t use_device();
// Starts a call that hears from the GPU, which is when an injected assert becomes known.
cudaError_t poll_device();
// Gives `error`, which `cudaGetLastError` will give too.
cudaError_t fail(cudaError_t error);

// queue.cpp. All streams share one queue, so work runs in the order of its launches. That is one of the
// orders that a GPU may choose, and the one in which ranks that order their collectives differently hang.

using Task = std::function<void()>;

// Runs `task` once all earlier work is done: at once, unless a collective is under way.
void run_in_order(Task task);
// The same for a task that waits for other processes, so it never runs on the calling thread.
void run_in_background(Task task);
// A position in the queue, which is reached when all work before it is done.
uint64_t end_of_queue();
bool has_reached(uint64_t position);
void wait_until(uint64_t position);

// streams.cpp

// The start of a trace event about `stream`.
Json event_on(std::string_view kind, cudaStream_t stream);
// A piece of a stream's work. Its task may be empty.
struct Work {
  Task task;
  cudaGraphNodeType type = cudaGraphNodeTypeKernel;
  void* target = nullptr;  // Of a copy.
  const void* source = nullptr;
};
// Runs `work` in order, or adds it to the graph that `stream` is capturing.
cudaError_t submit(cudaStream_t stream, Work work);
bool is_capturing(cudaStream_t stream);
// Starts a call that allocates or waits. It spoils the captures that this thread's mode says it must respect.
cudaError_t use_device_unsafely();

// kernels.cpp

// Counts and traces a kernel that computes nothing.
cudaError_t launch(std::string_view name, cudaStream_t stream);

// A handle that is not null, for an object with no state.
template <typename Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(new char);
}

}  // namespace simulator
