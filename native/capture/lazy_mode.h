// Tensors whose elements are on devices that libtorch does not know, such as XLA's.
//
// Such a tensor is an ordinary CPU tensor to autograd and autocast, but its storage may be out of date or
// have no memory. While the mode is open it sees each operator of its thread, below autograd. In a step, one
// with an operand on the devices does not run: it joins a `Trace`, which JavaScript compiles and runs.
// Anywhere else its operands are first brought back, and it runs on the host.
#pragma once

#include <ATen/core/Tensor.h>

namespace fulmen::capture {

// Whether the memory of `tensor` may be touched only through operators.
bool is_lazy(const at::Tensor& tensor);

// Makes that memory current, for code that reads it without an operator, or also `writes` to it.
void bring_back(const at::Tensor& tensor, bool writes = false);

}  // namespace fulmen::capture
