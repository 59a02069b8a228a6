// The updates of SGD and Adam, each in one pass over a parameter.
#include <cmath>
#include <functional>

#include "kernels/kernels.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

// Whether each of `others` can be walked in step with its parameter, and shares no memory with it.
template <typename T>
bool match(const Outputs& parameters, const std::vector<View<T>>& others) {
  return !parameters.empty() && std::ranges::equal(parameters, others, [](const Output& a, const View<T>& b) {
    const std::less_equal<const float*> before;
    return a.is_laid_out_as(b) && (before(a.data + a.numel, b.data) || before(b.data + b.numel, a.data));
  });
}

Vec vec(double value) {
  return broadcast(static_cast<float>(value));
}

}  // namespace

bool foreach_add(Results& /*results*/, const Outputs& targets, const Inputs& terms, double alpha) {
  if (!match(targets, terms)) return false;
  for (size_t i = 0; i < targets.size(); ++i) {
    for_lanes_in_parallel(targets[i].numel, 2,
                          [y = targets[i].data, x = terms[i].data, a = vec(alpha)](auto lanes) {
                            lanes.set(y, lanes.get(y) + (a * lanes.get(x)));
                          });
  }
  return true;
}

bool sgd(Results& /*results*/, const Outputs& parameters, const Inputs& grads, const Outputs& velocities,
         double weight_decay, double momentum, double lr, double dampening, bool nesterov, bool maximize,
         bool is_first_step, Absent /*grad_scale*/, Absent /*found_inf*/) {
  if (momentum == 0 || maximize || !match(parameters, grads) || !match(parameters, velocities)) return false;
  const Vec decay = vec(weight_decay), kept = vec(momentum), taken = vec(1 - dampening), rate = vec(lr);
  for (size_t i = 0; i < parameters.size(); ++i) {
    float *parameter = parameters[i].data, *velocity = velocities[i].data;
    for_lanes_in_parallel(parameters[i].numel, 4, [=, grad = grads[i].data](auto lanes) {
      const Vec value = lanes.get(parameter);
      const Vec descent = weight_decay == 0 ? lanes.get(grad) : lanes.get(grad) + (decay * value);
      const Vec speed = is_first_step ? descent : (kept * lanes.get(velocity)) + (taken * descent);
      lanes.set(velocity, speed);
      lanes.set(parameter, value - (rate * (nesterov ? descent + (kept * speed) : speed)));
    });
  }
  return true;
}

template <bool kDecoupled>
bool adam(Results& /*results*/, const Outputs& parameters, const Inputs& grads, const Outputs& means,
          const Outputs& squares, const Outputs& largest_squares, const Inputs& steps, double lr,
          double beta1, double beta2, double weight_decay, double eps, bool amsgrad, bool maximize,
          Absent /*grad_scale*/, Absent /*found_inf*/) {
  if (amsgrad || maximize || !largest_squares.empty() || steps.size() != parameters.size()) return false;
  if (!match(parameters, grads) || !match(parameters, means) || !match(parameters, squares)) return false;
  if (std::ranges::any_of(steps, [](const Input& step) { return step.numel != 1; })) return false;
  const Vec decay = vec(kDecoupled ? 1 - (lr * weight_decay) : weight_decay), floor = vec(eps);
  const Vec mean_taken = vec(1 - beta1), square_kept = vec(beta2), square_taken = vec(1 - beta2);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const double step = *steps[i].data;
    const Vec rate = vec(lr / (1 - std::pow(beta1, step))),
              correction = vec(1 / std::sqrt(1 - std::pow(beta2, step)));
    float *parameter = parameters[i].data, *mean = means[i].data, *square = squares[i].data;
    for_lanes_in_parallel(parameters[i].numel, 10, [=, grad = grads[i].data](auto lanes) {
      Vec value = lanes.get(parameter), descent = lanes.get(grad);
      if constexpr (kDecoupled) {
        value *= decay;
      } else if (weight_decay != 0) {
        descent += decay * value;
      }
      const Vec first = lanes.get(mean) + (mean_taken * (descent - lanes.get(mean)));
      const Vec second = (square_kept * lanes.get(square)) + (square_taken * descent * descent);
      lanes.set(mean, first);
      lanes.set(square, second);
      lanes.set(parameter, value - (rate * first / (sqrt(second) * correction + floor)));
    });
  }
  return true;
}

template decltype(adam<false>) adam<false>;
template decltype(adam<true>) adam<true>;

}  // namespace fulmen::kernels
