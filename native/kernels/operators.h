// Fulmen's own float32 CPU kernels, under the operators that they stand in for.
#pragma once

#include <ATen/core/stack.h>

namespace c10 {
class OperatorHandle;
}

namespace fulmen::kernels {

// Either runs the operator and returns true, with the results on the stack as libtorch would leave them, or
// returns false and changes nothing. It declines what it cannot do, what libtorch does faster, and every call
// that libtorch would refuse. The choice depends on the arguments and the processor, and never on a timing.
using Kernel = bool (*)(torch::jit::Stack&);

// Null when the operator has no kernel, or when the processor cannot run them.
Kernel find(const c10::OperatorHandle& handle);

}  // namespace fulmen::kernels
