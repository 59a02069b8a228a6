// The calls that JavaScript has been seen to make, as a tree: steps share a path for as long as they agree.
//
// A path is a segment: the calls from the start of a step, or from a point where values were needed, to the
// next such point. Within one, each tensor has a slot, in the order of its first appearance. It is either an
// input or a call's result.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "capture/calls.h"
#include "capture/program.h"

namespace fulmen::capture {

class Segment;

// How an input's memory relates to that of the inputs before it.
struct Alias {
  bool operator==(const Alias&) const = default;

  int slot;          // The first input in its storage, which may be itself,
  int64_t distance;  // and its distance from that in bytes.
};

// All that an input must have in common with the one that was recorded.
class Guard {
 public:
  Guard(const at::Tensor& input, Alias alias);

  bool admits(const at::Tensor& input, Alias alias) const;

 private:
  c10::DispatchKeySet keys_;
  at::Device device_;
  Geometry geometry_;
  Alias alias_;
  bool requires_grad_;
  bool has_history_;
  bool is_wrapped_number_;
};

// A call that is being made.
struct Request {
  struct Input {
    const at::Tensor* tensor;
    Alias alias;
  };

  const Callee* callee;
  const Stack* arguments;
  Modes modes;
  int settings;               // The process's switches that steer operators, as one number.
  std::vector<int> operands;  // The slot of each tensor among the arguments.
  std::vector<Input> inputs;  // Those that the segment has not had before.
};

// What is known of the segment that ends with a call.
struct Ending {
  Ending();
  ~Ending();

  // Whether it has a program, or is to be recorded when it next comes.
  bool is_open() const { return is_reached && refusal.empty(); }

  bool is_reached = false;
  std::unique_ptr<Segment> segment;
  std::string refusal;
  int misses = 0;  // The times in a row that the program could not be used.
};

struct Call {
  Call() = default;
  explicit Call(const Request& request);

  bool matches(const Request& request) const;
  bool has_callee(const Callee& other) const { return callee.run == other.run && callee.op == other.op; }

  // Its name and the user's line, for messages.
  std::string describe() const;

  Callee callee{};
  Modes modes{};
  int settings = 0;
  Stack arguments;  // Blanked out.
  std::vector<int> operands;
  std::vector<Guard> inputs;
  std::vector<int> numbers;  // The positions of the arguments that may change from step to step.

  Stack results;                         // Blanked out.
  std::vector<int> result_slots;         // The slot of each tensor among them, which may be an operand's.
  std::vector<at::Tensor> placeholders;  // For those that are new: the same geometry, and no memory.

  bool makes_graph = false;
  bool follows_graph = false;  // Whether it or a call before it in the segment makes one.
  std::string obstacle;        // Why it cannot be put off, if it cannot. It is then part of no segment.
  std::string site;
  bool has_site = false;

  // Why the step last went eager after this call, and the message for that. Finding the user's line is slow.
  std::string stop_cause;
  std::string stop_reason;

  Ending ending;
  Call* parent = nullptr;
  std::vector<Call*> next;
  int open_endings = 0;  // Here and below. A call is worth putting off only if it leads to one.
  int64_t last_step = 0;
};

// The tree, with bounds on its size. When they are reached, it drops what recent steps have not used.
class Tape {
 public:
  Call& root() { return root_; }

  // Gives whether paths were dropped.
  bool start_step();

  // The call after `parent` that matches, or null.
  Call* find(const Call& parent, const Request& request) const;

  // How many different calls of `callee` have followed `parent`.
  static int count_variants(const Call& parent, const Callee& callee);

  bool has_room_for(const Call& parent, const Callee& callee);
  Call& add(Call& parent, std::unique_ptr<Call> call);

  // Notes that a segment has ended with `last`. Gives false if there is no room for another.
  bool open(Call& last);
  void refuse(Call& last, std::string refusal);

  // Gives false if there is no room for the program.
  bool store(Call& last, std::unique_ptr<Segment> segment);

 private:
  static void count_ending(Call& last, int change);
  bool has_room(bool fits);
  void drop_unused();

  Call root_;
  std::vector<std::unique_ptr<Call>> calls_;  // Each after its parent.
  size_t nodes_ = 0;
  int64_t step_ = 0;
  bool was_full_ = false;
};

}  // namespace fulmen::capture
