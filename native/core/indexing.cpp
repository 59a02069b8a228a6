// Python's `tensor[...]`, on libtorch's own implementation of it.
#include <ATen/TensorIndexing.h>

#include "capture/calls.h"
#include "core/exports.h"

namespace fulmen {
namespace {

// One entry of an index, boxed. A slice is a list of its start, its stop and its step.
struct Index {
  c10::IValue boxed;
};

at::indexing::TensorIndex unbox(const c10::IValue& index) {
  if (index.isNone()) return at::indexing::None;
  if (index.isBool()) return index.toBool();
  if (index.isInt()) return index.toInt();
  if (index.isString()) return at::indexing::Ellipsis;
  if (index.isTensor()) return index.toTensor();
  const auto parts = index.toListRef();
  return at::indexing::Slice(parts[0].toOptional<int64_t>(), parts[1].toOptional<int64_t>(),
                             parts[2].toOptional<int64_t>());
}

// The indices come after `first` other arguments.
std::vector<at::indexing::TensorIndex> unbox_from(const capture::Stack& stack, size_t first) {
  std::vector<at::indexing::TensorIndex> indices;
  indices.reserve(stack.size() - first);
  for (size_t i = first; i < stack.size(); ++i) indices.push_back(unbox(stack[i]));
  return indices;
}

void get_elements(const capture::Callee& /*callee*/, capture::Stack& stack) {
  stack = {stack[0].toTensor().index(unbox_from(stack, 1))};
}

void set_elements(const capture::Callee& /*callee*/, capture::Stack& stack) {
  at::Tensor& tensor = stack[0].toTensor();
  if (stack[1].isTensor()) {
    tensor.index_put_(unbox_from(stack, 2), stack[1].toTensor());
  } else {
    tensor.index_put_(unbox_from(stack, 2), stack[1].toScalar());
  }
  stack.clear();
}

constexpr capture::Callee kGet{"Tensor.get", get_elements};
constexpr capture::Callee kSet{"Tensor.set", set_elements};

capture::Stack call_with_indices(const capture::Callee& callee, capture::Stack stack,
                                 const std::vector<Index>& indices, Napi::Env env) {
  for (const Index& index : indices) stack.push_back(index.boxed);
  capture::call(Instance::of(env), callee, stack);
  return stack;
}

}  // namespace

// null, a boolean, an integer, '...', `[start, stop, step]` with nulls for what is left out, or `[handle]`.
template <>
struct Convert<Index> {
  static Index read(Napi::Value value) {
    if (is_absent(value)) return {};
    if (value.IsBoolean()) return {fulmen::read<bool>(value)};
    if (value.IsString()) return {"..."};
    if (!value.IsArray()) return {fulmen::read<int64_t>(value)};

    const auto parts = fulmen::read<std::vector<std::optional<int64_t>>>(value);
    if (parts.size() == 3) return {c10::List<std::optional<int64_t>>(parts)};
    return {Instance::of(value.Env()).tensors.get(parts.at(0).value_or(0))};
  }
};

void export_indexing(Exports& exports) {
  using Tensor = const at::Tensor&;
  using Indices = const std::vector<Index>&;
  exports.unordered("index", [](Tensor tensor, Indices indices, Napi::Env env) -> at::Tensor {
    return call_with_indices(kGet, {tensor}, indices, env)[0].toTensor();
  });
  exports.unordered("assign", [](Tensor tensor, Indices indices, Tensor value, Napi::Env env) {
    call_with_indices(kSet, {tensor, value}, indices, env);
  });
  exports.unordered("assignScalar",
                    [](Tensor tensor, Indices indices, const at::Scalar& value, Napi::Env env) {
                      call_with_indices(kSet, {tensor, value}, indices, env);
                    });
}

}  // namespace fulmen
