#include "capture/graphed_replay.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <unordered_set>

namespace fulmen::capture {
namespace {

// Graphs are given up after three misses in a row, or if they keep missing more than one run in nine.
constexpr int kDebtOfMiss = 8;
constexpr int kMaxDebt = 3 * kDebtOfMiss;

// The capture has failed within the current node.
struct RefusedNode : std::exception {};

thread_local std::vector<GraphedReplay*> replays_of_thread;

}  // namespace

std::unique_ptr<Replay> make_replay(Program program, const ReplayOptions& options) {
  std::unordered_set<at::Device> gpus;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.device.is_cuda()) gpus.insert(buffer.device);
  }
  if (!options.uses_graphs || options.cuda == nullptr || gpus.size() != 1)
    return std::make_unique<Replay>(std::move(program), options);
  return std::make_unique<GraphedReplay>(std::move(program), options, *gpus.begin());
}

void release_graphs() {
  for (GraphedReplay* replay : replays_of_thread) replay->start_over();
}

GraphedReplay::GraphedReplay(Program program, const ReplayOptions& options, at::Device device)
    : Replay(std::move(program), options), cuda_(*options.cuda), device_(device), planner_(this->program()) {
  replays_of_thread.push_back(this);
}

GraphedReplay::~GraphedReplay() {
  std::erase(replays_of_thread, this);
}

void GraphedReplay::start_over() {
  graphs_.reset();
  planner_.forget();
  pace_ = {};
}

void GraphedReplay::run(const Run& run) {
  if (!cuda_.can_launch(device_) || !choose_graphs(run) || !try_launch(run)) Replay::run(run);
}

// Gives whether there are graphs that fit this run, after capturing them if it is time to.
bool GraphedReplay::choose_graphs(const Run& run) {
  bind_inputs(run);
  planner_.observe({[&](int buffer) -> const char* { return address_of(buffer); },
                    [&](int buffer) { return is_kept(buffer); }, run.calls});
  ++pace_.runs;
  if (graphs_ && planner_.admits(graphs_->plan)) {
    pace_.debt = std::max(pace_.debt - 1, 0);
    return true;
  }
  if (graphs_) {
    pace_.debt += kDebtOfMiss;
    if (pace_.debt < kMaxDebt) return false;
    graphs_.reset();
  }
  if (pace_.runs < pace_.next_capture || !planner_.is_settled()) return false;
  pace_.next_capture = pace_.runs + pace_.pause;
  pace_.pause *= 2;
  pace_.debt = 0;
  try_capture(run);
  return graphs_ != nullptr;
}

// A capture runs no kernel and no node on the host, so one that fails has changed nothing. If the fault is
// not the capture's own, the planned replay meets it again and reports it.
void GraphedReplay::try_capture(const Run& run) {
  std::optional<GraphPlan> plan = planner_.plan();
  if (!plan) return;
  auto graphs = std::make_shared<Graphs>(Graphs{std::move(*plan)});
  const auto restore = c10::make_scope_exit([&] {
    release_all();
    bind_inputs(run);
  });
  try {
    const std::unique_ptr<GraphCapture> open = cuda_.capture(device_, graphs->plan.bytes);
    if (!open) return;
    capture(*graphs, *open, run);
    graphs_ = std::move(graphs);
  } catch (const c10::OutOfMemoryError&) {  // NOLINT(bugprone-empty-catch)
    // There may be room later.
  } catch (const RefusedNode&) {
    planner_.exclude(current_node().op);
  } catch (const std::exception&) {
    planner_.give_up();
  }
}

void GraphedReplay::capture(Graphs& graphs, GraphCapture& capture, const Run& run) {
  const GraphPlan& plan = graphs.plan;
  graphs.addresses.resize(program().buffers.size());
  std::vector<c10::DataPtr> stages;
  for (const GraphPlan::Staged& input : plan.staged) {
    const int64_t misalignment =
        reinterpret_cast<intptr_t>(address_of(input.buffer) + input.start) % kAlignment;
    stages.push_back(c10::GetAllocator(device_.type())->allocate(input.bytes + misalignment));
    graphs.addresses[input.buffer] = static_cast<char*>(stages.back().get()) + misalignment - input.start;
    point_at(input.buffer, graphs.addresses[input.buffer]);
  }

  const KeepModes outer;
  bool has_captured = false;
  for (current_ = 0; current_ < program().nodes.size(); ++current_) {
    const Node& node = current_node();
    if (plan.is_captured[current_]) {
      if (std::exchange(has_captured, true) && !plan.is_captured[current_ - 1])
        graphs.pieces.push_back(capture.cut());
      try {
        apply_modes();
        execute(run);
      } catch (const c10::OutOfMemoryError&) {
        throw;
      } catch (const std::exception&) {
        throw RefusedNode();
      }
    }
    for (const int buffer : node.creates) {
      if (!is_on_gpu(buffer)) continue;
      if (!plan.is_captured[current_]) allocate(buffer);
      graphs.addresses[buffer] = address_of(buffer);
    }
    for (const int buffer : node.frees) {
      if (!std::ranges::binary_search(plan.retained, buffer)) release(buffer);
    }
  }
  graphs.pieces.push_back(capture.finish());
}

// Gives false, having run nothing, if there is no memory for the results.
bool GraphedReplay::try_launch(const Run& run) {
  // A node between two graphs may run out of memory, which releases them.
  const std::shared_ptr<const Graphs> graphs = graphs_;
  std::vector<std::pair<int, c10::DataPtr>> results;
  try {
    const c10::DeviceGuard guard(device_);
    for (const int buffer : graphs->plan.retained) {
      const Buffer& own = program().buffers[buffer];
      if (is_kept(buffer)) results.emplace_back(buffer, own.allocator->allocate(own.bytes));
    }
  } catch (const c10::OutOfMemoryError&) {
    graphs_.reset();
    return false;
  }

  std::vector<char*> inputs;
  for (const GraphPlan::Staged& input : graphs->plan.staged) {
    inputs.push_back(address_of(input.buffer) + input.start);
    cuda_.copy(device_, graphs->addresses[input.buffer] + input.start, inputs.back(), input.bytes);
  }
  const auto write_back = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const GraphPlan::Staged& input = graphs->plan.staged[i];
      if (input.is_written)
        cuda_.copy(device_, inputs[i], graphs->addresses[input.buffer] + input.start, input.bytes);
    }
  };
  try {
    launch(*graphs, run);
  } catch (...) {
    write_back();
    throw;
  }
  write_back();
  for (auto& [buffer, memory] : results) {
    cuda_.copy(device_, memory.get(), graphs->addresses[buffer], program().buffers[buffer].bytes);
    give(buffer, std::move(memory));
  }
  return true;
}

void GraphedReplay::launch(const Graphs& graphs, const Run& run) {
  const std::vector<bool>& is_captured = graphs.plan.is_captured;
  auto piece = graphs.pieces.begin();
  for (current_ = 0; current_ < is_captured.size(); ++current_) {
    if (!is_captured[current_]) {
      run_between_graphs(graphs, run);
    } else if (current_ == 0 || !is_captured[current_ - 1]) {
      (*piece++)->launch();
    }
  }
}

// Runs the current node as a planned replay does, and moves its results to where the graphs expect them.
void GraphedReplay::run_between_graphs(const Graphs& graphs, const Run& run) {
  const Node& node = current_node();
  for (const int value : node.operands) {
    const int buffer = program().values[value].buffer;
    if (graphs.addresses[buffer] != nullptr) point_at(buffer, graphs.addresses[buffer]);
  }
  const KeepModes outer;
  apply_modes();
  execute_or_free_memory(run);
  for (const int buffer : node.creates) {
    if (!is_on_gpu(buffer)) continue;
    cuda_.copy(device_, graphs.addresses[buffer], address_of(buffer), program().buffers[buffer].bytes);
    release(buffer);
  }
  for (const int buffer : node.frees) {
    if (!is_kept(buffer)) release(buffer);
  }
}

}  // namespace fulmen::capture
