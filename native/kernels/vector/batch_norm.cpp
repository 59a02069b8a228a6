// Batch normalization in training. With running statistics it is one cheap pass, which libtorch does as well.
#include "kernels/kernels.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

// A contiguous input, as samples by channels by pixels.
struct Batch {
  Index samples, channels, pixels;

  explicit Batch(const Input& input)
      : samples(input.sizes[0]), channels(input.sizes[1]), pixels(input.numel / (samples * channels)) {}

  float count() const { return static_cast<float>(samples * pixels); }
};

// The two kinds of group below are channels that are normalized at once. `get` and `set` reach a group's
// place in a vector of parameters, and `each` and `mean` go through its elements.

// One channel of images. Its parameters fill all lanes.
struct Planes {
  Batch batch;
  Index channel;

  Vec get(const float* parameters) const { return broadcast(parameters[channel]); }
  void set(float* parameters, Vec value) const { parameters[channel] = value[0]; }
  Index start(Index sample) const { return ((sample * batch.channels) + channel) * batch.pixels; }

  void each(auto body) const {
    for (Index i = 0; i < batch.samples; ++i) for_lanes(start(i), start(i) + batch.pixels, body);
  }

  Vec mean(auto term) const {
    double sum = 0;
    for (Index i = 0; i < batch.samples; ++i) sum += sum_of(start(i), start(i) + batch.pixels, term);
    return broadcast(static_cast<float>(sum / batch.count()));
  }
};

// Adjacent columns of a matrix, one in each lane.
template <typename Lanes>
struct Columns : Lanes {
  Batch batch;

  void each(auto body) const {
    Lanes lanes = *this;
    for (Index i = 0; i < batch.samples; ++i, lanes.at += batch.channels) body(lanes);
  }

  Vec mean(auto term) const {
    Vec sum{};
    each([&](Lanes lanes) { sum += term(lanes); });
    return sum / batch.count();
  }
};

void for_groups(const Batch& batch, auto body) {
  const double cost = 2.0 * batch.count();
  if (batch.pixels == 1) {
    return for_lanes_in_parallel(batch.channels, cost * kLanes,
                                 [&]<typename Lanes>(Lanes lanes) { body(Columns<Lanes>{lanes, batch}); });
  }
  parallel(batch.channels, cost, [&](Index begin, Index end) {
    for (Index channel = begin; channel < end; ++channel) body(Planes{batch, channel});
  });
}

bool fits(const Input& input) {
  if (!input.contiguous || input.channels_last || input.dims() < 2) return false;
  const Batch batch(input);
  // A column is read with a stride and summed in one level, which suits only short ones.
  return batch.pixels == 1 ? batch.samples > 1 && batch.samples <= 1024 : batch.pixels >= kLanes;
}

bool fit_channels(const Input& input, const auto&... parameters) {
  return ((!parameters || parameters->is_vector_of(input.sizes[1])) && ...);
}

}  // namespace

bool batch_norm(Results& results, const Input& input, const optional<Input>& weight,
                const optional<Input>& bias, const optional<Output>& running_mean,
                const optional<Output>& running_var, bool training, double momentum, double eps) {
  if (!training || !fits(input) || !fit_channels(input, weight, bias, running_mean, running_var))
    return false;
  if (running_mean.has_value() != running_var.has_value()) return false;
  const Batch batch(input);
  const float* x = input.data;
  float* y = results.like(input).data;
  float* means = results.floats({batch.channels}).data;
  float* inverse_stds = results.floats({batch.channels}).data;

  for_groups(batch, [&](const auto& group) {
    const Vec mean = group.mean([=](auto lanes) { return lanes.get(x); });
    const Vec variance =
        group.mean([=](auto lanes) { return (lanes.get(x) - mean) * (lanes.get(x) - mean); });
    // As in libtorch, a constant channel with no `eps` gives zeros and not NaN.
    const Vec spread = variance + static_cast<float>(eps);
    const Vec inverse_std = spread == 0 ? Vec{} : 1 / sqrt(spread);
    group.set(means, mean);
    group.set(inverse_stds, inverse_std);

    const auto follow = [&](float* running, Vec value) {
      group.set(running, (static_cast<float>(momentum) * value) +
                             (static_cast<float>(1 - momentum) * group.get(running)));
    };
    if (running_mean) follow(running_mean->data, mean);
    if (running_var) follow(running_var->data, variance * (batch.count() / (batch.count() - 1)));

    const Vec scale = weight ? inverse_std * group.get(weight->data) : inverse_std;
    const Vec shift = bias ? group.get(bias->data) : Vec{};
    group.each([=](auto lanes) { lanes.set(y, ((lanes.get(x) - mean) * scale) + shift); });
  });
  return true;
}

bool batch_norm_backward(Results& results, const Input& grad, const Input& input,
                         const optional<Input>& weight, const optional<Input>& /*running_mean*/,
                         const optional<Input>& /*running_var*/, const Input& mean, const Input& inverse_std,
                         bool training, double /*eps*/, Wanted wanted) {
  if (!training || !fits(input) || !grad.is_laid_out_as(input)) return false;
  if (!fit_channels(input, weight, optional(mean), optional(inverse_std))) return false;
  const Batch batch(input);
  const float *x = input.data, *dy = grad.data;
  float* dx = results.floats_if(wanted.input, input.sizes);
  float* weight_grad = results.floats_if(wanted.weight, {batch.channels});
  float* bias_grad = results.floats_if(wanted.bias, {batch.channels});

  for_groups(batch, [&](const auto& group) {
    const Vec center = group.get(mean.data), scale = group.get(inverse_std.data);
    const Vec offset = group.mean([=](auto lanes) { return lanes.get(dy); });
    const Vec along = scale * group.mean([=](auto lanes) { return lanes.get(dy) * (lanes.get(x) - center); });
    if (wanted.weight) group.set(weight_grad, along * batch.count());
    if (wanted.bias) group.set(bias_grad, offset * batch.count());
    if (!wanted.input) return;
    const Vec gain = weight ? scale * group.get(weight->data) : scale, slope = scale * along;
    group.each([=](auto lanes) {
      lanes.set(dx, (lanes.get(dy) - offset - ((lanes.get(x) - center) * slope)) * gain);
    });
  });
  return true;
}

}  // namespace fulmen::kernels
