#include "kernels/vector/matrix.h"

#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

// A tile of six rows and one panel keeps three quarters of the registers as sums, on AVX2 and on NEON.
constexpr Index kTileRows = 6;
constexpr Index kTileVectors = kPanel / kLanes;

// A strip of the left operand stays in the first-level cache, and a block of the right one in the second.
constexpr Index kMaxDepth = 384;
constexpr Index kBlockFloats = Index{48} * 1024;

// Strided data that spans no more than this fits the first-level cache as it lies.
constexpr Index kCachedSpan = Index{8} * 1024;

void copy_elements(ConstMatrix from, Matrix to) {
  for (Index row = 0; row < from.rows; ++row) {
    for (Index column = 0; column < from.columns; ++column) to(row, column) = from(row, column);
  }
}

// The columns of `from` are adjacent, and the rows of `to`. A last square overlaps the one before it.
void copy_transposing(ConstMatrix from, Matrix to) {
  const auto square = [&](Index row, Index column) {
    row = std::min(row, from.rows - kLanes);
    column = std::min(column, from.columns - kLanes);
    transpose(from.row(row) + column, from.row_stride, &to(row, column), to.column_stride);
  };
  for (Index first = 0; first < from.rows; first += kPanel) {
    const Index last = std::min(first + kPanel, from.rows);
    for (Index column = 0; column < from.columns; column += kLanes) {
      for (Index row = first; row < last; row += kLanes) square(row, column);
    }
  }
}

// The right operand of a block. Its panels are `panel_stride` apart, and their rows `row_stride`.
struct Panels {
  const float* data;
  Index panel_stride;
  Index row_stride;
};

template <Index kRows>
void multiply_tile(const ConstMatrix& left, const float* panel, Index panel_row_stride, const Matrix& out,
                   const ConstMatrix& addend) {
  Vec sums[kRows][kTileVectors];
  const auto each = [](auto body) __attribute__((always_inline)) {
#pragma GCC unroll 6
    for (Index row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (Index part = 0; part < kTileVectors; ++part) body(row, part);
    }
  };
  each([&](Index row, Index part) { sums[row][part] = Vec{}; });

  const float* column = left.data;
  const Index row_stride = left.row_stride, column_stride = left.column_stride;
#pragma GCC unroll 4
  for (Index remaining = left.columns; remaining > 0; --remaining) {
    each([&](Index row, Index part) {
      sums[row][part] += column[row * row_stride] * load(panel + (part * kLanes));
    });
    column += column_stride;
    panel += panel_row_stride;
  }

  const bool whole = out.columns == kPanel;
  const bool add_by_row = addend.data != nullptr && addend.column_stride == 0;
  const bool add_by_vector = addend.data != nullptr && addend.column_stride == 1 && whole;
  if (add_by_row) each([&](Index row, Index part) { sums[row][part] += *addend.row(row); });
  if (add_by_vector)
    each([&](Index row, Index part) { sums[row][part] += load(addend.row(row) + (part * kLanes)); });
  const bool added = addend.data == nullptr || add_by_row || add_by_vector;
  if (added && whole && out.column_stride == 1) {
    const Matrix to = out;
    return each([&](Index row, Index part) { store(to.row(row) + (part * kLanes), sums[row][part]); });
  }

  std::array<float, kRows * kPanel> tile;
  each([&](Index row, Index part) { store(&tile[(row * kPanel) + (part * kLanes)], sums[row][part]); });
  for (Index j = 0; j < out.columns; ++j) {
#pragma GCC unroll 6
    for (Index i = 0; i < kRows; ++i) out(i, j) = tile[(i * kPanel) + j] + (added ? 0 : addend(i, j));
  }
}

template <Index kRows>
__attribute__((flatten)) void multiply_strip(ConstMatrix left, const Panels& right, Matrix out,
                                             ConstMatrix addend) {
  std::array<float, kRows * kMaxDepth> packed;
  if (left.row_stride == 1 && left.columns * left.column_stride > kCachedSpan && out.columns > kPanel) {
    for (Index k = 0; k < left.columns; ++k)
      std::memcpy(&packed[k * kRows], &left(0, k), kRows * sizeof(float));
    left = {packed.data(), kRows, left.columns, 1, kRows};
  }
  const float* panel = right.data;
  for (Index column = 0; column < out.columns; column += kPanel, panel += right.panel_stride) {
    multiply_tile<kRows>(left, panel, right.row_stride, out.some_columns(column, kPanel),
                         addend.some_columns(column, kPanel));
  }
}

// The depth is at most `kMaxDepth`.
void multiply_block(ConstMatrix left, const Panels& right, Matrix out, ConstMatrix addend) {
  constexpr std::array kStrips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                  multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
  for (Index row = 0; row < out.rows;) {
    // Fewer than four rows leave the multipliers idle, so the last two strips share what remains.
    const Index remaining = out.rows - row;
    const Index rows =
        remaining < 2 * kTileRows && remaining > kTileRows ? remaining / 2 : std::min(remaining, kTileRows);
    kStrips[rows - 1](left.some_rows(row, rows), right, out.some_rows(row, rows),
                      addend.some_rows(row, rows));
    row += rows;
  }
}

Panels panels_of(ConstMatrix right, Index left_rows) {
  const bool repays_packing = left_rows > kTileRows && right.rows * right.row_stride > kCachedSpan;
  if (right.column_stride == 1 && right.columns % kPanel == 0 && !repays_packing) {
    return {right.data, kPanel, right.row_stride};
  }
  thread_local const Scratch packed(kBlockFloats);
  float* const panels = packed.data();
  // Rows that lie whole are read a few at a time, so that memory is read in order.
  const Index band = right.column_stride == 1 ? kLanes : right.rows;
  for (Index row = 0; row < right.rows; row += band) {
    for (Index column = 0; column < right.columns; column += kPanel) {
      pack_panel(right.some_rows(row, band).some_columns(column, kPanel),
                 panels + (column * right.rows) + (row * kPanel));
    }
  }
  return {panels, right.rows * kPanel, kPanel};
}

// The size of the fewest equal parts of `count` that are at most `limit`.
Index even_part(Index count, Index limit) {
  return divide_up(count, divide_up(count, limit));
}

}  // namespace

void copy(ConstMatrix from, Matrix to) {
  if (from.column_stride != 1 && from.row_stride == 1) return copy(from.transposed(), to.transposed());
  if (from.column_stride == 1 && to.column_stride == 1) {
    for (Index row = 0; row < from.rows; ++row) {
      for_lanes(0, from.columns, [&](auto lanes) { lanes.set(to.row(row), lanes.get(from.row(row))); });
    }
  } else if (from.column_stride == 1 && to.row_stride == 1 && std::min(from.rows, from.columns) >= kLanes) {
    copy_transposing(from, to);
  } else {
    copy_elements(from, to);
  }
}

void pack_panel(ConstMatrix from, float* panel) {
  if (from.columns == kPanel && from.column_stride == 1) {
    for (Index row = 0; row < from.rows; ++row) {
      // The processor does not foresee a stride this long.
      __builtin_prefetch(from.row(row + kPanel));
      std::memcpy(panel + (row * kPanel), from.row(row), kPanel * sizeof(float));
    }
    return;
  }
  if (from.columns < kPanel) std::fill_n(panel, from.rows * kPanel, 0.F);
  copy(from, dense(panel, from.rows, kPanel));
}

void sum_rows(ConstMatrix matrix, float* sums) {
  // Rows are added in blocks, so that the error grows slowly with their number.
  constexpr Index kBlockRows = 256, kWidth = 256;
  const auto sum_columns = [&](Index first, Index count) {
    std::fill_n(sums + first, count, 0.F);
    for (Index row = 0; row < matrix.rows;) {
      std::array<float, kWidth> block{};
      const Index end = std::min(row + kBlockRows, matrix.rows);
      for (; row + 4 <= end; row += 4) {
        const float *a = matrix.row(row) + first, *b = a + matrix.row_stride;
        const float *c = b + matrix.row_stride, *d = c + matrix.row_stride;
        for_lanes(0, count, [&](auto lanes) {
          const Vec four = (lanes.get(a) + lanes.get(b)) + (lanes.get(c) + lanes.get(d));
          store(&block[lanes.at], load(&block[lanes.at]) + four);
        });
      }
      for (; row < end; ++row) {
        const float* a = matrix.row(row) + first;
        for_lanes(0, count,
                  [&](auto lanes) { store(&block[lanes.at], load(&block[lanes.at]) + lanes.get(a)); });
      }
      for_lanes(0, count, [&](auto lanes) {
        lanes.set(sums + first, lanes.get(sums + first) + load(&block[lanes.at]));
      });
    }
  };
  parallel(divide_up(matrix.columns, kPanel), 3.0 * static_cast<double>(matrix.rows),
           [&](Index begin, Index end) {
             const Index last = std::min(end * kPanel, matrix.columns);
             for (Index first = begin * kPanel; first < last; first += kWidth)
               sum_columns(first, std::min(kWidth, last - first));
           });
}

void multiply(ConstMatrix left, ConstMatrix right, Matrix out, ConstMatrix addend) {
  const Index depth = even_part(left.columns, kMaxDepth);
  const Index width = even_part(divide_up(out.columns, kPanel), kBlockFloats / (depth * kPanel)) * kPanel;
  for (Index column = 0; column < out.columns; column += width) {
    const Matrix part = out.some_columns(column, width);
    for (Index k = 0; k < left.columns; k += depth) {
      const Panels panels = panels_of(right.some_columns(column, width).some_rows(k, depth), left.rows);
      multiply_block(left.some_columns(k, depth), panels, part,
                     k == 0 ? addend.some_columns(column, width) : part);
    }
  }
}

void multiply_packed(ConstMatrix left, const float* panels, Matrix out) {
  const Index depth = even_part(left.columns, kMaxDepth);
  for (Index k = 0; k < left.columns; k += depth) {
    multiply_block(left.some_columns(k, depth), {panels + (k * kPanel), left.columns * kPanel, kPanel}, out,
                   k == 0 ? ConstMatrix{} : out);
  }
}

}  // namespace fulmen::kernels
