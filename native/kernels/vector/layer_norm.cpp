// Layer normalization.
#include <cmath>

#include "kernels/kernels.h"
#include "kernels/vector/matrix.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

// The number of elements that are normalized together, or 0 if the arguments do not fit.
Index row_length(const Input& input, const Dims& shape, const optional<Input>& weight,
                 const optional<Input>& bias) {
  const auto fits = [&](const optional<Input>& given) {
    return !given || (given->contiguous && given->sizes == shape);
  };
  if (!input.contiguous || shape.size() == 0 || shape.size() > input.dims() || !fits(weight) || !fits(bias))
    return 0;
  if (!std::equal(shape.begin(), shape.end(), input.sizes.end() - shape.size())) return 0;
  Index length = 1;
  for (const Index size : shape) length *= size;
  return length;
}

template <typename Term>
float mean_of(Index length, Term term) {
  return static_cast<float>(sum_of(0, length, term) / static_cast<double>(length));
}

}  // namespace

bool layer_norm(Results& results, const Input& input, const Dims& shape, const optional<Input>& weight,
                const optional<Input>& bias, double eps) {
  const Index length = row_length(input, shape, weight, bias);
  if (length == 0) return false;
  Dims statistics = input.sizes;
  for (Index dim = input.dims() - shape.size(); dim < input.dims(); ++dim) statistics[dim] = 1;
  float* out = results.like(input).data;
  float* means = results.floats(statistics).data;
  float* inverse_stds = results.floats(statistics).data;
  const float *w = weight ? weight->data : nullptr, *b = bias ? bias->data : nullptr;

  parallel(input.numel / length, static_cast<double>(100 + length), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const float* x = input.data + (row * length);
      const float mean = means[row] = mean_of(length, [=](auto lanes) { return lanes.get(x); });
      const float variance =
          mean_of(length, [=](auto lanes) { return (lanes.get(x) - mean) * (lanes.get(x) - mean); });
      const float inverse_std = inverse_stds[row] = 1 / std::sqrt(variance + static_cast<float>(eps));
      for_lanes(0, length, [=, y = out + (row * length)](auto lanes) {
        const Vec normalized = (lanes.get(x) - mean) * inverse_std;
        lanes.set(y, (normalized * (w ? lanes.get(w) : broadcast(1))) + (b ? lanes.get(b) : Vec{}));
      });
    }
  });
  return true;
}

bool layer_norm_backward(Results& results, const Input& grad, const Input& input, const Dims& shape,
                         const Input& mean, const Input& inverse_std, const optional<Input>& weight,
                         const optional<Input>& bias, Wanted wanted) {
  const Index length = row_length(input, shape, weight, bias);
  if (length == 0 || !grad.is_laid_out_as(input) || (wanted.weight && !weight) || (wanted.bias && !bias))
    return false;
  const Index rows = input.numel / length;
  if (!mean.contiguous || mean.numel != rows || !inverse_std.is_laid_out_as(mean)) return false;
  float* input_grad = results.floats_if(wanted.input, input.sizes);
  float* weight_grad = results.floats_if(wanted.weight, shape);
  float* bias_grad = results.floats_if(wanted.bias, shape);
  const float* w = weight ? weight->data : nullptr;

  // Each block of rows sums its own share of the parameters' gradients, so no two threads write the same
  // place.
  constexpr Index kBlockRows = 32;
  const Index blocks = divide_up(rows, kBlockRows);
  const Scratch scratch(blocks * 2 * length);
  const Matrix shares = dense(scratch.data(), blocks, 2 * length);
  const auto backward = [&](Index row, float* dw, float* db) {
    const float *x = input.data + (row * length), *dy = grad.data + (row * length);
    const float center = mean.data[row], scale = inverse_std.data[row];
    const auto normalized = [=](auto lanes) { return (lanes.get(x) - center) * scale; };
    const auto weighted = [=](auto lanes) { return w ? lanes.get(dy) * lanes.get(w) : lanes.get(dy); };
    const float along = mean_of(length, [=](auto lanes) {
      lanes.set(dw, lanes.get(dw) + (lanes.get(dy) * normalized(lanes)));
      lanes.set(db, lanes.get(db) + lanes.get(dy));
      return weighted(lanes) * normalized(lanes);
    });
    if (input_grad == nullptr) return;
    const float offset = mean_of(length, weighted);
    for_lanes(0, length, [=, dx = input_grad + (row * length)](auto lanes) {
      lanes.set(dx, (weighted(lanes) - offset - (normalized(lanes) * along)) * scale);
    });
  };
  parallel(blocks, static_cast<double>(kBlockRows * (100 + length)), [&](Index begin, Index end) {
    std::fill(shares.row(begin), shares.row(end), 0.F);
    for (Index row = begin * kBlockRows; row < std::min(end * kBlockRows, rows); ++row) {
      float* share = shares.row(row / kBlockRows);
      backward(row, share, share + length);
    }
  });
  if (wanted.weight) sum_rows(shares.some_columns(0, length), weight_grad);
  if (wanted.bias) sum_rows(shares.some_columns(length, length), bias_grad);
  return true;
}

}  // namespace fulmen::kernels
