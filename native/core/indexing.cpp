// Python's `tensor[...]`, on libtorch's own implementation of it.
#include <ATen/TensorIndexing.h>

#include "core/collector.h"
#include "core/exports.h"

namespace fulmen {

using at::indexing::TensorIndex;

// null, a boolean, an integer, '...', `[start, stop, step]` with nulls for what is left out, or `[handle]`.
template <>
struct Convert<TensorIndex> {
  static TensorIndex read(Napi::Value value) {
    if (is_absent(value)) return at::indexing::None;
    if (value.IsBoolean()) return fulmen::read<bool>(value);
    if (value.IsString()) return at::indexing::Ellipsis;
    if (!value.IsArray()) return fulmen::read<int64_t>(value);

    const auto parts = fulmen::read<std::vector<std::optional<int64_t>>>(value);
    if (parts.size() == 3) return at::indexing::Slice(parts[0], parts[1], parts[2]);
    return Instance::of(value.Env()).tensors.get(parts.at(0).value_or(0));
  }
};

void export_indexing(Exports& exports) {
  using Indices = const std::vector<TensorIndex>&;
  exports.function("index", [](const at::Tensor& tensor, Indices indices, Napi::Env env) {
    const RetryWhenOutOfMemory retry(env);
    return tensor.index(indices);
  });
  exports.function("assign", [](at::Tensor tensor, Indices indices, const at::Tensor& value) {
    tensor.index_put_(indices, value);
  });
  exports.function("assignScalar", [](at::Tensor tensor, Indices indices, const at::Scalar& value) {
    tensor.index_put_(indices, value);
  });
}

}  // namespace fulmen
