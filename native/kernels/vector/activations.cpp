// Activation functions and their gradients.
#include "kernels/kernels.h"
#include "kernels/vector/functions.h"

namespace fulmen::kernels {
namespace {

// About the cycles that one vector takes.
constexpr double kCheap = 2, kTranscendental = 16;

template <typename Function>
bool map(Results& results, const Input& input, double cost, Function function) {
  if (!input.dense) return false;
  const float* x = input.data;
  float* y = results.like(input).data;
  for_lanes_in_parallel(input.numel, cost, [=](auto lanes) { lanes.set(y, function(lanes.get(x))); });
  return true;
}

// `chain(grad, saved)` gives the input's gradient.
template <typename Chain>
bool map_backward(Results& results, const Input& grad, const Input& saved, double cost, Chain chain) {
  if (!grad.is_laid_out_as(saved)) return false;
  const float *dy = grad.data, *x = saved.data;
  float* dx = results.like(saved).data;
  for_lanes_in_parallel(grad.numel, cost,
                        [=](auto lanes) { lanes.set(dx, chain(lanes.get(dy), lanes.get(x))); });
  return true;
}

// The approximate GELU is x * logistic(kSlope * (x + kCubic * x^3)), since (1 + tanh(u)) / 2 = logistic(2u).
constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float kCubic = 0.044715F;

FULMEN_INLINE Vec approximate_gate(Vec x) {
  return logistic(kSlope * x * (1 + kCubic * x * x));
}

}  // namespace

bool relu(Results& results, const Input& input) {
  return map(results, input, kCheap, [](Vec x) { return max(Vec{}, x); });
}

bool threshold_backward(Results& results, const Input& grad, const Input& input, double threshold) {
  const auto limit = static_cast<float>(threshold);
  return map_backward(results, grad, input, kCheap, [=](Vec dy, Vec x) { return x <= limit ? Vec{} : dy; });
}

bool gelu(Results& results, const Input& input, std::string_view approximate) {
  if (approximate == "tanh")
    return map(results, input, kTranscendental, [](Vec x) { return x * approximate_gate(x); });
  return approximate == "none" &&
         map(results, input, kTranscendental, [](Vec x) { return x * Normal(x).cumulative; });
}

bool gelu_backward(Results& results, const Input& grad, const Input& input, std::string_view approximate) {
  if (approximate == "tanh") {
    return map_backward(results, grad, input, kTranscendental, [](Vec dy, Vec x) {
      const Vec gate = approximate_gate(x);
      return dy * gate * (1 + x * (1 - gate) * kSlope * (1 + 3 * kCubic * x * x));
    });
  }
  return approximate == "none" && map_backward(results, grad, input, kTranscendental, [](Vec dy, Vec x) {
           const Normal normal(x);
           return dy * (normal.cumulative + x * normal.density);
         });
}

bool silu(Results& results, const Input& input) {
  return map(results, input, kTranscendental, [](Vec x) { return x * logistic(x); });
}

bool silu_backward(Results& results, const Input& grad, const Input& input) {
  return map_backward(results, grad, input, kTranscendental, [](Vec dy, Vec x) {
    const Vec gate = logistic(x);
    return dy * gate * (1 + x * (1 - gate));
  });
}

bool sigmoid(Results& results, const Input& input) {
  return map(results, input, kTranscendental, [](Vec x) { return logistic(x); });
}

bool tanh(Results& results, const Input& input) {
  return map(results, input, kTranscendental, [](Vec x) { return hyperbolic_tangent(x); });
}

bool tanh_backward(Results& results, const Input& grad, const Input& output) {
  return map_backward(results, grad, output, kCheap, [](Vec dy, Vec y) { return dy * (1 - y * y); });
}

}  // namespace fulmen::kernels
