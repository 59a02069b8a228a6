// Walks over the tensors among an operator's boxed arguments or results.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <algorithm>
#include <vector>

#include "capture/calls.h"

namespace fulmen::capture {

inline bool is_defined_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

// Visits the defined tensors in order, those in lists too.
template <typename Visit>
void for_each_tensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isList()) {
      for_each_tensor(value.toListRef(), visit);
    } else if (is_defined_tensor(value)) {
      visit(value.toTensor());
    }
  }
}

// A copy of `values` with `change` applied to each tensor that `for_each_tensor` would visit, in its order.
template <typename Change>
Stack map_tensors(c10::ArrayRef<c10::IValue> values, const Change& change) {
  Stack mapped;
  mapped.reserve(values.size());
  for (const c10::IValue& value : values) {
    if (is_defined_tensor(value)) {
      mapped.emplace_back(change(value.toTensor()));
    } else if (value.isList() && std::ranges::any_of(value.toListRef(), is_defined_tensor)) {
      c10::impl::GenericList list(value.toList().elementType());
      for (c10::IValue& item : map_tensors(value.toListRef(), change)) list.push_back(std::move(item));
      mapped.emplace_back(std::move(list));
    } else {
      mapped.push_back(value);
    }
  }
  return mapped;
}

// A copy of `values` in which the tensors are, in order, those that `indices` pick from `tensors`.
inline Stack fill_in(c10::ArrayRef<c10::IValue> values, const std::vector<int>& indices,
                     const std::vector<at::Tensor>& tensors) {
  size_t next = 0;
  return map_tensors(values, [&](const at::Tensor& /*blank*/) { return tensors[indices[next++]]; });
}

// A copy of `values` that holds none of its tensors. An empty one marks the place of each, for `fill_in`.
inline Stack blank_out(c10::ArrayRef<c10::IValue> values) {
  static const auto* const blank = new at::Tensor(at::detail::make_tensor<c10::TensorImpl>(
      c10::DispatchKeySet(c10::DispatchKey::CPU), caffe2::TypeMeta::Make<float>(), at::Device(at::kCPU)));
  return map_tensors(values, [](const at::Tensor& /*tensor*/) { return *blank; });
}

}  // namespace fulmen::capture
