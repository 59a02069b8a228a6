// Decides which nodes of a program go into CUDA Graphs, and on what conditions.
//
// A graph bakes in what a planned replay takes anew at each run: addresses, numbers, and which buffers
// outlive the run. The planner watches these. A plan assumes those that hold still, and works around the
// others.
#pragma once

#include <optional>
#include <vector>

#include "capture/program.h"

namespace fulmen::capture {

// The allocator aligns blocks at least so far, and no kernel asks for more.
constexpr int64_t kAlignment = 256;

struct GraphPlan {
  // An input whose address changes. The graphs work on a copy of the bytes that nodes use.
  struct Staged {
    int buffer;
    int64_t start;
    size_t bytes;
    bool is_written;
  };

  struct Assumption {
    size_t fact;
    int64_t value;
  };

  std::vector<bool> is_captured;  // For each node. The others run as they are, between two graphs.
  std::vector<Staged> staged;
  std::vector<int> retained;  // The buffers that a run may be asked to keep, and so copies out.
  std::vector<Assumption> assumptions;
  size_t bytes = 0;  // The most that its buffers take at once.
};

class GraphPlanner {
 public:
  // What differs between the runs of a program.
  struct Circumstances {
    c10::function_ref<const char*(int buffer)> address_of;  // Of an input.
    c10::function_ref<bool(int buffer)> is_kept;
    const std::vector<Stack>& calls;
  };

  // `program` must outlive it.
  explicit GraphPlanner(const Program& program);

  // Notes a run. The functions below speak of the latest.
  void observe(const Circumstances& now);

  // Whether all that changed in this run has changed before.
  bool is_settled() const { return is_settled_; }

  bool admits(const GraphPlan& plan) const;

  // Gives nothing if graphs would not be faster.
  std::optional<GraphPlan> plan() const;

  // Leaves the nodes of an operator whose capture has failed out of later plans.
  void exclude(const c10::OperatorHandle& op);

  // Gives no more plans, after a failure that no operator is to blame for.
  void give_up() { can_capture_.assign(can_capture_.size(), false); }

  // Forgets what has changed so far.
  void forget() { facts_.clear(); }

 private:
  struct Fact {
    enum class Kind { kAddress, kMisalignment, kScalar, kKept, kNumber };

    // One change may be a new phase, such as loaded weights.
    bool varies() const { return changes > 1; }

    Kind kind;
    int subject;  // A node for `kNumber`, or else a buffer.
    int64_t value;
    int changes = 0;
  };

  // How nodes use a buffer.
  struct Use {
    bool is_used = false;
    bool is_written = false;
    bool has_floats = false;
    bool is_scalar = true;  // Whether all its values are wrapped numbers that fit a fact.
    bool is_seed = false;   // Whether it is on the host in a planned replay, and on the GPU in a graph.
    int64_t start = INT64_MAX;
    int64_t end = 0;
  };

  void note_uses(const Node& node);
  bool can_capture(const Node& node) const;
  void note(Fact::Kind kind, int subject, int64_t value);
  void note_numbers(int node, const c10::IValue& argument);
  bool touches(const Node& node, c10::function_ref<bool(int buffer)> test) const;
  size_t peak_bytes(const GraphPlan& plan) const;
  bool pays(const GraphPlan& plan) const;

  const Program& program_;
  std::vector<Use> uses_;          // For each buffer.
  std::vector<bool> can_capture_;  // For each node.
  std::vector<Fact> facts_;
  size_t next_fact_ = 0;
  bool is_settled_ = false;
};

}  // namespace fulmen::capture
