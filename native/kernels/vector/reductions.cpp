// Sums over leading dimensions, as a bias's gradient is, and softmax over the last one.
#include <cmath>

#include "kernels/kernels.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/matrix.h"

namespace fulmen::kernels {
namespace {

constexpr Index kFloat32 = 6;  // As `c10::ScalarType` numbers it.

// Calls `body(offset, length, out)` for each row of `input`, if `dim` is its last dimension.
template <typename Body>
bool for_rows(Results& results, const Input& input, Index dim, Body body) {
  if (!input.contiguous || input.dims() == 0 || (dim != -1 && dim != input.dims() - 1)) return false;
  const Index length = input.sizes.back();
  float* out = results.like(input).data;
  parallel(input.numel / length, static_cast<double>(100 + (2 * length)), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) body(row * length, length, out + (row * length));
  });
  return true;
}

}  // namespace

bool sum(Results& results, const Input& input, const Dims& dims, bool keepdim, Absent /*dtype*/) {
  if (!input.contiguous || dims.size() == 0 || dims.size() >= input.dims()) return false;
  Dims sizes;
  Index rows = 1;
  for (Index dim = 0; dim < input.dims(); ++dim) {
    const bool summed = dim < dims.size();
    if (summed && dims[dim] != dim) return false;
    if (summed) rows *= input.sizes[dim];
    if (!summed || keepdim) sizes.push_back(summed ? 1 : input.sizes[dim]);
  }
  // libtorch divides a tall matrix by rows, and sums it in more levels.
  if (rows > 16'384) return false;
  sum_rows(dense(input.data, rows, input.numel / rows), results.floats(sizes).data);
  return true;
}

bool softmax(Results& results, const Input& input, Index dim, bool half_to_float) {
  return !half_to_float && for_rows(results, input, dim, [&](Index offset, Index length, float* y) {
    const float* x = input.data + offset;
    const float top = largest_of(x, length);
    const auto scale = static_cast<float>(1 / sum_of(0, length, [=](auto lanes) {
                                            const Vec e = exp(lanes.get(x) - top);
                                            lanes.set(y, e);
                                            return e;
                                          }));
    for_lanes(0, length, [=](auto lanes) { lanes.set(y, lanes.get(y) * scale); });
  });
}

bool softmax_backward(Results& results, const Input& grad, const Input& output, Index dim,
                      Index input_dtype) {
  if (input_dtype != kFloat32 || !grad.is_laid_out_as(output)) return false;
  return for_rows(results, output, dim, [&](Index offset, Index length, float* dx) {
    const float *dy = grad.data + offset, *y = output.data + offset;
    const auto mean =
        static_cast<float>(sum_of(0, length, [=](auto lanes) { return lanes.get(dy) * lanes.get(y); }));
    for_lanes(0, length, [=](auto lanes) { lanes.set(dx, lanes.get(y) * (lanes.get(dy) - mean)); });
  });
}

bool log_softmax(Results& results, const Input& input, Index dim, bool half_to_float) {
  return !half_to_float && for_rows(results, input, dim, [&](Index offset, Index length, float* y) {
    const float* x = input.data + offset;
    const float top = largest_of(x, length);
    const float log_sum =
        std::log(static_cast<float>(sum_of(0, length, [=](auto lanes) { return exp(lanes.get(x) - top); })));
    for_lanes(0, length, [=](auto lanes) { lanes.set(y, (lanes.get(x) - top) - log_sum); });
  });
}

bool log_softmax_backward(Results& results, const Input& grad, const Input& output, Index dim,
                          Index input_dtype) {
  if (input_dtype != kFloat32 || !grad.is_laid_out_as(output)) return false;
  return for_rows(results, output, dim, [&](Index offset, Index length, float* dx) {
    const float *dy = grad.data + offset, *y = output.data + offset;
    const auto sum = static_cast<float>(sum_of(0, length, [=](auto lanes) { return lanes.get(dy); }));
    for_lanes(0, length, [=](auto lanes) { lanes.set(dx, lanes.get(dy) - (exp(lanes.get(y)) * sum)); });
  });
}

}  // namespace fulmen::kernels
