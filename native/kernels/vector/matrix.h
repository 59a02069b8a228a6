// Strided matrices: copies, sums and products. Apart from `sum_rows`, all run on the calling thread.
#pragma once

#include "kernels/view.h"

namespace fulmen::kernels {

template <typename T>
struct Strided {
  T* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 0;
  Index column_stride = 1;

  T& operator()(Index row, Index column) const { return data[(row * row_stride) + (column * column_stride)]; }
  T* row(Index index) const { return data + (index * row_stride); }

  Strided transposed() const { return {data, columns, rows, column_stride, row_stride}; }

  // At most `count` rows from `first` on. A matrix with no data stays one.
  Strided some_rows(Index first, Index count) const {
    return {data == nullptr ? data : row(first), std::min(count, rows - first), columns, row_stride,
            column_stride};
  }

  Strided some_columns(Index first, Index count) const {
    return transposed().some_rows(first, count).transposed();
  }

  operator Strided<const T>() const  // NOLINT(google-explicit-constructor)
    requires(!std::is_const_v<T>)
  {
    return {data, rows, columns, row_stride, column_stride};
  }
};

using Matrix = Strided<float>;
using ConstMatrix = Strided<const float>;

template <typename T>
Strided<T> dense(T* data, Index rows, Index columns) {
  return {data, rows, columns, columns, 1};
}

// The last two dimensions of `view`, `offset` elements in.
template <typename T>
Strided<T> matrix_of(const View<T>& view, Index offset = 0) {
  const Index last = view.dims() - 1;
  return {view.data + offset, view.sizes[last - 1], view.sizes[last], view.strides[last - 1],
          view.strides[last]};
}

// A product goes through its right operand in panels of this many columns, which is one cache line.
constexpr Index kPanel = 16;

// `to` is at least as large as `from`.
void copy(ConstMatrix from, Matrix to);

// Copies at most `kPanel` columns into dense rows of `kPanel`, filled up with zeros.
void pack_panel(ConstMatrix from, float* panel);

// Adds up the rows of a matrix whose columns are adjacent.
void sum_rows(ConstMatrix matrix, float* sums);

// out = left * right + addend. The addend may be left out, be `out` itself, or have a stride of zero, as a
// bias.
void multiply(ConstMatrix left, ConstMatrix right, Matrix out, ConstMatrix addend = {});

// out = left * right, where the right operand is already packed as consecutive panels.
void multiply_packed(ConstMatrix left, const float* panels, Matrix out);

}  // namespace fulmen::kernels
