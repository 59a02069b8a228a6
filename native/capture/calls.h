// What the core addon's functions use to take part in a compiled step. All of it is cheap outside one.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace c10 {
class OperatorHandle;
}

namespace fulmen {
class Instance;
}

namespace fulmen::capture {

using Stack = std::vector<c10::IValue>;

// Something that JavaScript calls with boxed arguments, and that can be put off.
struct Callee {
  enum class Kind {
    kComputes,
    kDescribes,  // Its result is no tensor, and follows from the calls before it.
    kRead,       // It gives a tensor's value, which JavaScript collects later.
    kBackward,   // The backward pass from one tensor, with no options.
  };

  std::string_view name;
  // Replaces the arguments by the results.
  void (*run)(const Callee& callee, Stack& stack);
  Kind kind = Kind::kComputes;
  const c10::OperatorHandle* op = nullptr;  // For an operator. It lives as long as the process.
};

// Runs `callee`, or in a compiled step may put it off and leave placeholders for its results.
void call(Instance& instance, const Callee& callee, Stack& stack);

// Whether `tensor` is the result of a call that may have been put off. Only its geometry can be trusted.
bool is_deferred(Instance& instance, const at::Tensor& tensor);

// The tensor of `handle`, after the calls that were put off if they make it. `function` is who needs it.
at::Tensor made(Instance& instance, int64_t handle, const char* function);

// The same, also after those that might write to it.
at::Tensor computed(Instance& instance, int64_t handle, const char* function);

// Calls `use` with `outputs` once those have their graphs, and before a backward pass calls any hook.
using GraphUser = std::function<void(const std::vector<at::Tensor>&)>;
void with_graphs(Instance& instance, const std::vector<at::Tensor>& outputs, GraphUser use);

// Gives the graphs that replays stand in for their edges to the leaves, for code that follows edges.
void connect_graphs(const std::vector<at::Tensor>& outputs);

// Autograd's newest node is saving a tensor.
void note_saved_tensor();

}  // namespace fulmen::capture
