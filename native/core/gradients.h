// Lists of gradients, in which a missing one is null in JavaScript and an undefined tensor in libtorch.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

namespace fulmen {

using Gradients = std::vector<std::optional<at::Tensor>>;

inline std::vector<at::Tensor> to_tensors(const Gradients& gradients) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(gradients.size());
  for (const auto& gradient : gradients) tensors.push_back(gradient.value_or(at::Tensor()));
  return tensors;
}

}  // namespace fulmen
