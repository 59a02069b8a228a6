// What an operator would return, without its operands' elements.
//
// Meta kernels are missing for many operators in C++, and may choose other strides. So the CPU's kernel runs
// once, on stand-ins of the same geometry, which also raises its errors about shapes and dtypes.
#pragma once

#include <string>
#include <vector>

#include "capture/interception.h"
#include "capture/program.h"

namespace fulmen::capture {

// Whether `tensor` stands for a plain number.
inline bool is_wrapped(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// The tensors among `arguments` that `op` writes to.
std::vector<at::Tensor> written_by(const c10::OperatorHandle& op, const Stack& arguments);

// A text that two calls share if they differ only in their tensors' elements and offsets, and in the numbers
// that `traits` lets change.
std::string signature_of(const c10::OperatorHandle& op, const Traits& traits, const Stack& arguments);

// The results of all calls with one signature.
struct Outcome {
  // A tensor that is returned, or an operand that the operator resizes.
  struct Result {
    Geometry geometry;
    size_t bytes;      // Of its storage.
    int operand = -1;  // Which of the tensors among the arguments it is, unless it is new.
  };

  Outcome(const c10::OperatorHandle& op, c10::DispatchKeySet keys, const Stack& arguments);

  Stack returned;  // Blanked out.
  std::vector<Result> results;
  std::vector<Result> resized;
  bool is_view = false;
  bool is_dense = true;  // Whether all its results are dense tensors on the CPU.
};

}  // namespace fulmen::capture
