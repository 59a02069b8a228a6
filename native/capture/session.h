// Compiled steps. JavaScript runs in full each time, and each of its calls is compared with the tape.
//
// While the calls follow a path that has a program, they are put off and give placeholders. When values are
// needed, as by the backward pass, the program is replayed. When a call leaves the path, those before it run
// eagerly with autograd, so nothing is ever undone. A new path runs eagerly the first time, and is recorded
// the second.
#pragma once

#include <optional>
#include <string>
#include <unordered_set>

#include "capture/frame.h"

namespace fulmen::capture {

// One stream of steps, such as a run's training steps, with its tape and programs.
class Session final : public Deferrer {
 public:
  Session(Instance& instance, ReplayOptions options)
      : instance_(instance), options_(options), frame_(instance) {}

  // The one whose step may put calls off now, or null.
  static Session* of(Instance& instance) { return static_cast<Session*>(instance.deferrer); }

  void begin_step();

  // Gives nothing if the step was replayed, or else why not. That is empty for one that is merely new.
  std::optional<std::string> end_step();

  // How many different steps have been replayed, and are still on the tape.
  size_t count_programs() const { return replayed_steps_.size(); }

  std::vector<at::Scalar> take_reads() { return std::exchange(frame_.pending().reads, {}); }

  const Frame& frame() const { return frame_; }

  void call(const Callee& callee, Stack& stack);

  void settle(const char* function) override { settle(function, false); }

  // A collection is safe only if the caller holds the owners of all the handles that it is about to use.
  void settle(std::string_view function, bool may_collect);

  void with_graphs(const std::vector<at::Tensor>& outputs, GraphUser use);

 private:
  struct Step {
    bool is_followed = true;  // Whether its calls are compared with the tape at all.
    bool is_eager = false;
    std::string reason;
    size_t programs = 0;  // A hash of those that were replayed.
  };

  void safely(c10::function_ref<void()> body);
  void detach();
  void start_segment();
  void run_now(const Callee& callee, Stack& stack);
  bool prepare_backward(const Callee& callee, Stack& stack);
  void trace(const Request& request, Stack& stack);
  void break_at(const Call& call);
  void end_segment(bool may_collect);
  void record(Call& last, bool may_collect);
  void replay(Call& last, bool may_collect);
  void notify(const std::vector<bool>& reached_leaves);
  void catch_up(bool may_collect = true);
  void stop(std::string_view cause, c10::function_ref<std::string()> explain, bool may_collect);
  void give_up(const std::string& reason);
  void note_eager(const std::string& reason);
  std::string find_site();

  Instance& instance_;
  const ReplayOptions options_;
  Tape tape_;
  std::unordered_set<size_t> replayed_steps_;
  Step step_;
  int64_t fruitless_steps_ = 0;  // The latest steps in a row that met an obstacle and replayed nothing.

  // The open segment.
  Frame frame_;
  Call* cursor_ = &tape_.root();  // Its last call.
  bool is_deferring_ = true;
};

}  // namespace fulmen::capture
