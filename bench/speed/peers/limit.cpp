// The workloads as a hand-written libtorch loop: no modules, no loader, and one kernel for the optimizer.
// `../session.ts` describes what a peer reports.
//
// Usage: limit <model> <batch size> <steps> <rounds> <samples> <depth> <width> <length> <tuned>
#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/GradMode.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

namespace {

using at::Tensor;
using Layer = std::function<Tensor(const Tensor&)>;

constexpr int kChannel = 3;
constexpr int64_t kVocabulary = 65;

struct Plan {
  std::string model;
  int64_t batch_size, steps, rounds, samples, depth, width, length, tuned;
};

// Makes layers with PyTorch's initial weights, drawn in PyTorch's order, and collects their parameters.
class Builder {
 public:
  std::vector<Tensor> parameters;

  Layer linear(int64_t in, int64_t out) {
    const Tensor weight = add(uniform({out, in}, in));
    return [weight, bias = add(uniform({out}, in))](const Tensor& x) { return at::linear(x, weight, bias); };
  }

  Layer convolution(int64_t in, int64_t out, at::MemoryFormat format) {
    const Tensor weight = add(uniform({out, in, 3, 3}, 9 * in).clone(format));
    return [weight, bias = add(uniform({out}, 9 * in))](const Tensor& x) {
      return at::conv2d(x, weight, bias, 1, at::IntArrayRef{0});
    };
  }

  Layer batch_norm(int64_t size) {
    return [weight = add(at::ones({size})), bias = add(at::zeros({size})), mean = at::zeros({size}),
            variance = at::ones({size})](const Tensor& x) {
      return at::batch_norm(x, weight, bias, mean, variance, true, 0.1, 1e-5, false);
    };
  }

  Layer layer_norm(int64_t size) {
    return [size, weight = add(at::ones({size})), bias = add(at::zeros({size}))](const Tensor& x) {
      return at::layer_norm(x, {size}, weight, bias);
    };
  }

  Layer tokens(int64_t length, int64_t width) {
    const Tensor table = add(at::randn({kVocabulary, width}));
    return [table, positions = add(at::randn({length, width}))](const Tensor& ids) {
      return at::embedding(table, ids) + positions;
    };
  }

  Layer attention(int64_t width) {
    // Braces evaluate from left to right.
    const std::array layers{layer_norm(width), linear(width, 3 * width), linear(width, width),
                            layer_norm(width), linear(width, 4 * width), linear(4 * width, width)};
    return [layers, width](const Tensor& input) {
      const auto& [norm1, qkv, out, norm2, up, down] = layers;
      std::vector<Tensor> parts = qkv(norm1(input)).split(width, 2);
      for (Tensor& part : parts) part = part.view({input.size(0), input.size(1), -1, 32}).transpose(1, 2);
      const Tensor mixed = at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, true);
      const Tensor x = input + out(mixed.transpose(1, 2).reshape(input.sizes()));
      return x + down(at::gelu(up(norm2(x))));
    };
  }

 private:
  static Tensor uniform(at::IntArrayRef shape, int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
    return at::empty(shape).uniform_(-bound, bound);
  }

  Tensor add(const Tensor& tensor) { return parameters.emplace_back(tensor.requires_grad_()); }
};

std::vector<Layer> make_layers(const Plan& plan, Builder& make) {
  const Layer relu = [](const Tensor& x) { return x.relu(); };
  if (plan.model == "tiny") return {make.linear(32, 64), relu, make.linear(64, 64), relu, make.linear(64, 2)};
  if (plan.model == "mlp") {
    return {make.linear(784, 1000), [](const Tensor& x) { return x.tanh(); }, make.batch_norm(1000),
            [](const Tensor& x) { return at::dropout(x, 0.2, true); }, make.linear(1000, 10)};
  }
  if (plan.model == "cnn") {
    const auto format = plan.tuned != 0 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
    const Layer pool = [](const Tensor& x) { return at::max_pool2d(x, 2).flatten(1); };
    return {make.convolution(1, 32, format),
            relu,
            make.convolution(32, 64, format),
            relu,
            pool,
            make.linear(9216, 128),
            relu,
            make.linear(128, 10)};
  }
  std::vector<Layer> layers{make.tokens(plan.length, plan.width)};
  for (int64_t i = 0; i < plan.depth; ++i) layers.push_back(make.attention(plan.width));
  layers.insert(layers.end(), {make.layer_norm(plan.width), make.linear(plan.width, kVocabulary),
                               [](const Tensor& x) { return x.flatten(0, 1); }});
  return layers;
}

std::pair<Tensor, Tensor> make_data(const Plan& plan) {
  if (plan.model == "gpt") {
    const Tensor walk = at::randint(3, {plan.samples, plan.length + 1}, at::kLong).cumsum(1) % kVocabulary;
    return {walk.narrow(1, 0, plan.length), walk.narrow(1, 1, plan.length)};
  }
  const Tensor x = at::randn({plan.samples, plan.model == "tiny" ? 32 : 784});
  return {plan.model == "cnn" ? x.view({-1, 1, 28, 28}) : x,
          x.narrow(1, 0, plan.model == "tiny" ? 2 : 10).argmax(1)};
}

// The function that steps `parameters` and drops their gradients.
std::function<void()> make_optimizer(const std::string& model, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> means, squares, counts;
  for (const Tensor& parameter : parameters) {
    means.push_back(at::zeros_like(parameter));
    squares.push_back(at::zeros_like(parameter));
    counts.push_back(at::zeros({}));
  }
  return [=] {
    const c10::NoGradGuard no_grad;
    std::vector<Tensor> gradients;
    for (const Tensor& parameter : parameters) gradients.push_back(std::move(parameter.mutable_grad()));
    if (model == "tiny") return at::_foreach_add_(parameters, gradients, -0.01);
    at::_foreach_add_(counts, 1);
    const double decay = model == "mlp" ? 0 : 0.01;
    at::_fused_adamw_(parameters, gradients, means, squares, {}, counts, 1e-3, 0.9, 0.999, decay, 1e-8, false,
                      false);
  };
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const auto number = [&](int index) { return std::stol(argv[index]); };
  const Plan plan{argv[1],   number(2), number(3), number(4), number(5),
                  number(6), number(7), number(8), number(9)};
  at::manual_seed(0);
  const auto [inputs, targets] = make_data(plan);
  Builder builder;
  const std::vector<Layer> layers = make_layers(plan, builder);
  const auto update = make_optimizer(plan.model, builder.parameters);
  const Tensor order = at::randperm(plan.samples, at::detail::createCPUGenerator(0), at::kLong);
  at::manual_seed(1);

  auto started = std::chrono::steady_clock::now();
  for (int64_t step = 1; step <= plan.rounds * plan.steps; ++step) {
    const Tensor indices = order.narrow(0, (step - 1) * plan.batch_size, plan.batch_size);
    Tensor x = inputs.index_select(0, indices);
    for (const Layer& layer : layers) x = layer(x);
    const Tensor loss = at::cross_entropy_loss(x, targets.index_select(0, indices).flatten());
    loss.backward();
    update();
    const auto logged = loss.item<double>();

    if (step == 1) dprintf(kChannel, "started\n");
    if (step % plan.steps > 0) continue;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    dprintf(kChannel, "%.9g %.9g\n", logged, elapsed.count());
    if (char go = 0; read(kChannel, &go, 1) < 0) return 1;
    started = std::chrono::steady_clock::now();
  }
}
