// The three ways to run the calls that were put off: eagerly, eagerly while recording, and as a replay.
#pragma once

#include <napi.h>

#include <memory>
#include <string>
#include <vector>

#include "capture/graph.h"
#include "capture/replay.h"
#include "capture/tape.h"

namespace fulmen::capture {

// The calls that were put off, from the start of a segment. Running them puts tensors in the wanted slots.
struct Pending {
  struct Slot {
    bool is_input;
    bool is_placeholder;
    bool is_wanted = false;
  };

  bool ends_with_backward() const { return calls.back()->callee.kind == Callee::Kind::kBackward; }

  std::vector<const Call*> calls;
  std::vector<Stack> arguments;  // Of each call.
  std::vector<Slot> slots;
  std::vector<at::Tensor> tensors;  // Of each slot.
  std::vector<at::Tensor> leaves;   // The inputs that gather gradients.
  std::vector<at::Scalar> reads;
};

void run_eagerly(Pending& pending, Napi::Env env);

// A program, and how its values become the tensors that JavaScript holds.
class Segment {
 public:
  struct Recorded {
    std::unique_ptr<Segment> segment;  // Null if there is a refusal.
    std::string refusal;
    std::vector<bool> reached_leaves;
  };

  // Runs the calls. Like `replay`, it leaves the native hooks of the reached leaves to its caller.
  static Recorded record(Pending& pending, ReplayOptions options, Napi::Env env);

  // The call that made a wanted tensor whose graph a replay cannot stand in for, or null.
  const Call* find_usable_graph(const Pending& pending) const;

  void replay(Pending& pending, Napi::Env env);

  const std::vector<bool>& reached_leaves() const { return reached_leaves_; }
  size_t size() const { return replay_->program().nodes.size(); }

 private:
  class Recording;

  // How to make the tensor of a slot that is a result.
  struct Output {
    int call = -1;
    int value = -1;
    int parent = -1;       // The slot that it shares memory, a dtype and a version with,
    int64_t distance = 0;  // and its distance from that in elements.
    bool is_view = false;
    bool is_inference = false;
    std::shared_ptr<const History> history{};
  };

  // A gradient that the backward pass gives to a leaf that had none, or another.
  struct Gradient {
    size_t leaf;
    int value;
  };

  using Leaves = std::shared_ptr<const std::vector<at::Tensor>>;
  void expose(int slot, Pending& pending, const Leaves& leaves);

  std::unique_ptr<Replay> replay_;
  std::vector<Output> outputs_;  // For each slot.
  std::vector<int> usable_;      // The slots whose history is.
  std::vector<int> written_;     // The inputs whose version rises.
  std::vector<Gradient> gradients_;
  std::vector<bool> reached_leaves_;
};

}  // namespace fulmen::capture
