// Makes a `Program` of the operators that run while it watches.
#pragma once

#include <string>
#include <unordered_map>

#include "capture/calls.h"
#include "capture/interception.h"
#include "capture/program.h"

namespace fulmen::capture {

// Whether `tensor` is dense, on the CPU or a GPU, and no more than its elements: not lazily conjugated or
// paged, say.
bool is_plain(const at::Tensor& tensor);

// Two operators that depend on elements are tagged for their worst case, which their arguments may rule out.
bool shape_is_known(const c10::OperatorHandle& op, const Stack& arguments);

class Recorder final : Observer {
 public:
  // Declares a tensor that exists already, as the caller's input number `input`.
  void add_input(const at::Tensor& tensor, int input);

  // Runs JavaScript's call number `call`, and records its operators.
  void record(int call, const Callee& callee, Stack& stack);

  // The value that `tensor` is now, or -1 if its memory is neither an input's nor from an operator.
  int value_of(const at::Tensor& tensor);

  // Whether `value` has elements that no operator has written.
  bool is_unwritten(int value) const;

  // Why a replay of the nodes would not do what was recorded. It is empty if it would.
  const std::string& obstacle() const { return obstacle_; }
  void refuse(const std::string& obstacle);

  Program& program() { return program_; }

  // Gives the program, with the life of each buffer.
  Program finish();

 private:
  struct Known {
    // It keeps the address from being used again. A strong one would stop autograd from reusing the memory.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::vector<int> values{};
    bool is_written = true;
  };

  void observe(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
               Stack& stack) override;
  bool accepts(const c10::OperatorHandle& op, const Traits& traits, const Stack& arguments);
  void add_operands(Node& node, const Traits& traits, const Stack& arguments);
  void add_results(Node& node, const Traits& traits, const Stack& results);
  void follow_growth(const at::Tensor& tensor, int buffer);
  int find_buffer(const at::Tensor& tensor) const;
  int add_buffer(const at::Tensor& tensor, Buffer::Kind kind);

  Program program_;
  std::vector<Known> known_;  // For each buffer.
  std::unordered_map<const c10::StorageImpl*, int> buffers_;
  std::string obstacle_;
  int call_ = 0;
  bool is_reading_ = false;
};

}  // namespace fulmen::capture
