// Runs a `Program` on libtorch's kernels or Fulmen's, with no autograd.
//
// Each value is a tensor that is made once, over a storage that has no memory of its own. A run points the
// storages at the inputs, and at memory that it takes for a buffer's first node and gives back after its
// last. So a program that is not running holds none, and the allocator's cache lets buffers share.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "capture/interception.h"
#include "capture/program.h"

namespace fulmen::capture {

class DeviceGraphs;

struct ReplayOptions {
  bool own_kernels;
  bool poisons;  // Whether host memory is filled with NaN as it is taken and given back, for tests.
  const DeviceGraphs* cuda = nullptr;  // Null if there is no GPU.
  bool uses_graphs = false;
};

class Replay {
 public:
  // What one run works with.
  struct Run {
    const std::vector<at::Tensor>& inputs;
    const std::vector<Stack>& calls;  // The arguments of each call, for the numbers among them.
    std::vector<at::Scalar>& reads;
    std::function<void()> free_memory;
  };

  Replay(Program program, ReplayOptions options);
  virtual ~Replay() = default;

  const Program& program() const { return program_; }

  // Asks the next run not to free the buffer of `value`.
  void keep(int value) { memory_[program_.values[value].buffer].is_kept = true; }

  virtual void run(const Run& run);

  // The node that is running, or that threw.
  const Node& current_node() const { return program_.nodes[current_]; }

  // After a run, the storage of a value that was kept.
  c10::Storage storage_of(int value);

  // Lets go of all that the run holds, however it ended.
  void clear();

 protected:
  void bind_inputs(const Run& run);

  // These three concern the current node.
  void apply_modes() const { instructions_[current_].modes.apply(); }
  void execute(const Run& run);
  void execute_or_free_memory(const Run& run);

  bool is_kept(int buffer) const { return memory_[buffer].is_kept; }
  char* address_of(int buffer) const { return static_cast<char*>(memory_[buffer].shared.mutable_data()); }
  void point_at(int buffer, void* data, void* context = nullptr);
  void give(int buffer, c10::DataPtr memory) {
    memory_[buffer].shared.set_data_ptr_noswap(std::move(memory));
  }
  void allocate(int buffer);
  void release(int buffer);
  void release_all();

  size_t current_ = 0;

 private:
  struct Memory {
    c10::Storage shared;   // What the buffer's values are tensors of.
    c10::Storage owner{};  // The storage whose memory it borrows, unless it holds that itself.
    bool is_kept = false;
  };

  // A node, ready to run.
  struct Instruction {
    Stack arguments;
    Modes modes;
    kernels::Kernel kernel;
    std::optional<c10::OperatorHandle> out;
  };

  Instruction prepare(const Node& node) const;
  void adopt_results(const Node& node);
  void poison(int buffer);

  Program program_;
  ReplayOptions options_;
  std::vector<Memory> memory_;       // For each buffer.
  std::vector<int> inputs_;          // The buffers that are inputs.
  std::vector<at::Tensor> tensors_;  // For each value.
  std::vector<Instruction> instructions_;
  Stack stack_;
};

}  // namespace fulmen::capture
