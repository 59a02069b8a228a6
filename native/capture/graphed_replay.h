// A replay on a GPU, which launches CUDA Graphs in place of its nodes once its runs have become regular.
//
// The graphs are captured from the planned replay itself, and any run that they do not fit is one. Nothing
// outlives a run in their memory: moving inputs are copied in, and what JavaScript keeps is copied out.
#pragma once

#include "capture/device_graphs.h"
#include "capture/graph_plan.h"
#include "capture/replay.h"

namespace fulmen::capture {

// A `GraphedReplay` for a program on one GPU, and otherwise a planned one.
std::unique_ptr<Replay> make_replay(Program program, const ReplayOptions& options);

class GraphedReplay final : public Replay {
 public:
  GraphedReplay(Program program, const ReplayOptions& options, at::Device device);
  ~GraphedReplay() override;

  void run(const Run& run) override;

  // Destroys its graphs, and starts to watch its runs afresh.
  void start_over();

 private:
  // A plan that has been captured.
  struct Graphs {
    GraphPlan plan;
    std::vector<std::unique_ptr<DeviceGraph>> pieces{};  // One for each stretch of captured nodes.
    std::vector<char*> addresses{};                      // Of each buffer that lies in the pool, or null.
  };

  // When to capture, and when to give graphs up.
  struct Pace {
    int64_t runs = 0;
    int64_t next_capture = 3;  // It takes two changes to tell what varies.
    int64_t pause = 2;         // It doubles with each attempt, so captures stay rare whatever changes.
    int debt = 0;              // It grows with the runs that the graphs do not fit.
  };

  bool choose_graphs(const Run& run);
  void try_capture(const Run& run);
  void capture(Graphs& graphs, GraphCapture& capture, const Run& run);
  bool try_launch(const Run& run);
  void launch(const Graphs& graphs, const Run& run);
  void run_between_graphs(const Graphs& graphs, const Run& run);
  bool is_on_gpu(int buffer) const { return program().buffers[buffer].device == device_; }

  const DeviceGraphs& cuda_;
  const at::Device device_;
  GraphPlanner planner_;
  std::shared_ptr<const Graphs> graphs_;
  Pace pace_;
};

}  // namespace fulmen::capture
