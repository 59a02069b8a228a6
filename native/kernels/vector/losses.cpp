// Losses that are reduced to a mean or a sum.
#include "kernels/kernels.h"
#include "kernels/vector/matrix.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

constexpr Index kMean = 1, kSum = 2;  // As `at::Reduction` numbers them.

bool reduces(Index reduction) {
  return reduction == kMean || reduction == kSum;
}

// Whether `target` has a valid class for each row of `input`. libtorch reports one that is not.
bool classifies(const Input& input, const Integers& target, Index ignored) {
  return input.dims() == 2 && target.is_vector_of(input.sizes[0]) &&
         std::all_of(target.data, target.data + target.numel,
                     [&](Index label) { return label == ignored || (label >= 0 && label < input.sizes[1]); });
}

}  // namespace

bool nll_loss(Results& results, const Input& input, const Integers& target, Absent /*weight*/,
              Index reduction, Index ignored) {
  if (!reduces(reduction) || !classifies(input, target, ignored)) return false;
  const ConstMatrix scores = matrix_of(input);
  double loss = 0, count = 0;
  for (Index row = 0; row < scores.rows; ++row) {
    if (target.data[row] == ignored) continue;
    loss -= scores(row, target.data[row]);
    ++count;
  }
  *results.floats({}).data = static_cast<float>(reduction == kMean ? loss / count : loss);
  *results.floats({}).data = static_cast<float>(count);
  return true;
}

bool nll_loss_backward(Results& results, const Input& grad, const Input& input, const Integers& target,
                       Absent /*weight*/, Index reduction, Index ignored, const Input& total_weight) {
  if (!reduces(reduction) || grad.dims() != 0 || total_weight.numel != 1) return false;
  if (!classifies(input, target, ignored)) return false;
  const float slope = -(reduction == kMean ? *grad.data / *total_weight.data : *grad.data);
  const Matrix out = matrix_of(results.floats(input.sizes));
  parallel(out.rows, static_cast<double>(out.columns) / 4, [&](Index begin, Index end) {
    std::fill(out.row(begin), out.row(end), 0.F);
    for (Index row = begin; row < end; ++row) {
      if (target.data[row] != ignored) out(row, target.data[row]) = slope;
    }
  });
  return true;
}

bool mse_loss(Results& results, const Input& input, const Input& target, Index reduction) {
  // This sum is on one thread, and libtorch's is on all.
  if (!reduces(reduction) || !input.is_laid_out_as(target) || input.numel > 262'144) return false;
  const double loss = sum_of(0, input.numel, [&](auto lanes) {
    const Vec error = lanes.get(input.data) - lanes.get(target.data);
    return error * error;
  });
  *results.floats({}).data =
      static_cast<float>(reduction == kMean ? loss / static_cast<double>(input.numel) : loss);
  return true;
}

bool mse_loss_backward(Results& results, const Input& grad, const Input& input, const Input& target,
                       Index reduction) {
  if (!reduces(reduction) || grad.dims() != 0 || !input.contiguous || !input.is_laid_out_as(target))
    return false;
  const float slope = 2 * *grad.data / static_cast<float>(reduction == kMean ? input.numel : 1);
  const float *x = input.data, *y = target.data;
  float* dx = results.like(input).data;
  for_lanes_in_parallel(input.numel, 2,
                        [=](auto lanes) { lanes.set(dx, (lanes.get(x) - lanes.get(y)) * slope); });
  return true;
}

}  // namespace fulmen::kernels
