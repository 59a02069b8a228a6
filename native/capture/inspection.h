// The first run of a call, which shows whether it can be put off.
#pragma once

#include <functional>

#include "capture/tape.h"

namespace fulmen::capture {

// Runs `call` on `stack`, and fills in its `makes_graph`, its `obstacle` and its `numbers`. `is_outer` says
// whether a tensor lies in memory that the segment did not make.
void inspect(Call& call, Stack& stack, const std::function<bool(const at::Tensor&)>& is_outer);

// A tensor with the geometry of `result`, whose elements must never be touched.
at::Tensor placeholder_for(const at::Tensor& result);

}  // namespace fulmen::capture
