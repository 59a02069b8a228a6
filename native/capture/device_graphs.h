// CUDA Graphs as the core addon sees them. It does not link CUDA, so the cuda addon implements these.
#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "core/convert.h"

namespace fulmen::capture {

// Kernels that were captured with all their arguments, addresses included.
class DeviceGraph {
 public:
  virtual ~DeviceGraph() = default;

  // Queues them. They draw from the device's default generator, whichever state that holds now.
  virtual void launch() = 0;
};

// While one lives, this thread's kernels on a device are captured and do not run.
//
// Their memory comes from a pool that all of the thread's graphs share, and that nothing else is given. So an
// address stays valid after it has been freed, for as long as the graph lives, but any launch may overwrite
// it.
class GraphCapture {
 public:
  virtual ~GraphCapture() = default;

  // Gives the graph of the kernels so far, and starts the next. Throws if they cannot be one.
  virtual std::unique_ptr<DeviceGraph> cut() = 0;

  // Gives the last graph. No kernel may follow.
  virtual std::unique_ptr<DeviceGraph> finish() = 0;
};

class DeviceGraphs {
 public:
  // The switches that steer a GPU's operators, and the current GPU, as one number.
  virtual int settings() const = 0;

  // Whether graphs can stand in for this thread's kernels on `device` at the moment.
  virtual bool can_launch(c10::Device device) const = 0;

  // Null if graphs of so many `bytes` would leave no room for a step that runs without them.
  virtual std::unique_ptr<GraphCapture> capture(c10::Device device, size_t bytes) const = 0;

  // Queues a copy within `device`.
  virtual void copy(c10::Device device, void* target, const void* source, size_t bytes) const = 0;

 protected:
  ~DeviceGraphs() = default;
};

// Destroys this thread's graphs, which frees their pool. Programs that go on running are captured again.
void release_graphs();

}  // namespace fulmen::capture

template <>
struct fulmen::Convert<const fulmen::capture::DeviceGraphs*>
    : fulmen::ConvertOpaque<const fulmen::capture::DeviceGraphs*, 0x3f8a51c09e6d27b4> {};
