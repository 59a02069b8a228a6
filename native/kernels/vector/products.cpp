// Matrix products.
#include "kernels/kernels.h"
#include "kernels/vector/matrix.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

// The cycles that a product takes, at two vectors of multiplications a cycle.
double cycles(Index rows, Index depth, Index columns) {
  return static_cast<double>(rows) * static_cast<double>(depth) * static_cast<double>(columns) / (2 * kLanes);
}

// A few rows times a Linear's transposed weight, as in writing text. Its time goes to reading the weight.
bool is_row_by_row(ConstMatrix left, ConstMatrix right) {
  return left.rows < 8 && left.columns >= 128 && left.column_stride == 1 && right.row_stride == 1;
}

// A core reads memory nearly twice as fast from this many places that lie far apart as from one.
constexpr Index kStreams = 3;

using Columns = std::array<Index, kStreams>;

// The products of the `kRows` rows of `left` with three `columns` of `right`.
template <Index kRows>
void dot_products(ConstMatrix left, ConstMatrix right, Columns columns, Matrix out, ConstMatrix addend) {
  constexpr Index kAhead = 256;
  std::array<std::array<Vec, kRows>, kStreams> sums{};
  for_lanes(0, left.columns, [&](auto lanes) {
#pragma GCC unroll 3
    for (Index stream = 0; stream < kStreams; ++stream) {
      const float* column = &right(0, columns[stream]);
      const Vec weights = lanes.get(column);
      __builtin_prefetch(column + lanes.at + kAhead);
#pragma GCC unroll 4
      for (Index row = 0; row < kRows; ++row) sums[stream][row] += weights * lanes.get(left.row(row));
    }
  });
#pragma GCC unroll 3
  for (Index stream = 0; stream < kStreams; ++stream) {
#pragma GCC unroll 4
    for (Index row = 0; row < kRows; ++row) {
      const float bias = addend.data == nullptr ? 0 : addend(row, columns[stream]);
      out(row, columns[stream]) = total(sums[stream][row]) + bias;
    }
  }
}

void multiply_row_by_row(ConstMatrix left, ConstMatrix right, Matrix out, ConstMatrix addend) {
  constexpr std::array kByRows{dot_products<1>, dot_products<2>, dot_products<3>, dot_products<4>};
  constexpr Index kMostRows = kByRows.size();
  // Waiting for memory takes about a cycle for each weight.
  parallel(out.columns, static_cast<double>(left.columns), [&](Index begin, Index end) {
    const Index share = divide_up(end - begin, kStreams);
    for (Index column = begin; column < begin + share; ++column) {
      // A stream that has run out repeats the last column.
      const Columns columns{column, std::min(column + share, end - 1),
                            std::min(column + (2 * share), end - 1)};
      for (Index row = 0; row < left.rows; row += kMostRows) {
        const ConstMatrix rows = left.some_rows(row, kMostRows);
        kByRows[rows.rows - 1](rows, right, columns, out.some_rows(row, kMostRows),
                               addend.some_rows(row, kMostRows));
      }
    }
  });
}

// libtorch's BLAS is slow to start, and packs a large operand even when the other has few rows to repay that.
// It is the better one for other vectors, and for products that are large every way.
bool is_faster_here(ConstMatrix left, ConstMatrix right) {
  if (is_row_by_row(left, right)) return true;
  if (cycles(left.rows, left.columns, round_up(right.columns, kPanel)) <= 20'000) return true;
  const Index thinnest = std::min({left.rows, left.columns, right.columns});
  return !libtorch_is_wider() && thinnest >= kLanes && thinnest <= 128;
}

void multiply_in_parallel(ConstMatrix left, ConstMatrix right, Matrix out, ConstMatrix addend) {
  if (is_row_by_row(left, right)) return multiply_row_by_row(left, right, out, addend);
  // Only the right operand is packed. So a large one that would have to be transposed goes on the left.
  if (right.column_stride != 1 && left.columns >= 256 && 4 * out.rows <= out.columns) {
    return multiply_in_parallel(right.transposed(), left.transposed(), out.transposed(), addend.transposed());
  }
  if (out.columns > out.rows) {
    parallel(divide_up(out.columns, kPanel), cycles(out.rows, left.columns, kPanel),
             [&](Index begin, Index end) {
               const Index first = begin * kPanel, count = (end - begin) * kPanel;
               multiply(left, right.some_columns(first, count), out.some_columns(first, count),
                        addend.some_columns(first, count));
             });
  } else {
    parallel(out.rows, cycles(1, left.columns, out.columns), [&](Index first, Index end) {
      const Index count = end - first;
      multiply(left.some_rows(first, count), right, out.some_rows(first, count),
               addend.some_rows(first, count));
    });
  }
}

bool can_multiply(const Input& left, const Input& right, Index dims) {
  return left.dims() == dims && right.dims() == dims && left.sizes.back() == right.sizes[dims - 2] &&
         is_faster_here(matrix_of(left), matrix_of(right));
}

// `addend` stretched to `rows` by `columns`, if it can be.
optional<ConstMatrix> stretched(const Input& addend, Index rows, Index columns) {
  if (addend.dims() != 1 && addend.dims() != 2) return {};
  const ConstMatrix given = addend.dims() == 2
                                ? matrix_of(addend)
                                : ConstMatrix{addend.data, 1, addend.numel, 0, addend.strides[0]};
  if ((given.rows != 1 && given.rows != rows) || (given.columns != 1 && given.columns != columns)) return {};
  return ConstMatrix{given.data, rows, columns, given.rows == 1 ? 0 : given.row_stride,
                     given.columns == 1 ? 0 : given.column_stride};
}

}  // namespace

bool mm(Results& results, const Input& left, const Input& right) {
  if (!can_multiply(left, right, 2)) return false;
  const Output out = results.floats({left.sizes[0], right.sizes[1]});
  multiply_in_parallel(matrix_of(left), matrix_of(right), matrix_of(out), {});
  return true;
}

bool addmm(Results& results, const Input& addend, const Input& left, const Input& right, double beta,
           double alpha) {
  if (beta != 1 || alpha != 1 || !can_multiply(left, right, 2)) return false;
  const optional<ConstMatrix> bias = stretched(addend, left.sizes[0], right.sizes[1]);
  if (!bias) return false;
  const Output out = results.floats({bias->rows, bias->columns});
  multiply_in_parallel(matrix_of(left), matrix_of(right), matrix_of(out), *bias);
  return true;
}

bool bmm(Results& results, const Input& left, const Input& right) {
  if (!can_multiply(left, right, 3) || left.sizes[0] != right.sizes[0]) return false;
  const Output out = results.floats({left.sizes[0], left.sizes[1], right.sizes[2]});
  const double cost = cycles(left.sizes[1], left.sizes[2], round_up(right.sizes[2], kPanel));
  parallel(left.sizes[0], cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      multiply_in_parallel(matrix_of(left, i * left.strides[0]), matrix_of(right, i * right.strides[0]),
                           matrix_of(out, i * out.strides[0]), {});
    }
  });
  return true;
}

}  // namespace fulmen::kernels
