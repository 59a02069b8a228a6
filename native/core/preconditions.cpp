#include "core/preconditions.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/result_type.h>

#include <limits>
#include <unordered_map>

namespace fulmen {
namespace {

// The processor traps on the one quotient that does not fit: the most negative integer over -1.
void check_division(const Arguments& arguments) {
  const c10::IValue& mode = arguments["rounding_mode"];
  if (!mode.isString() || mode.toStringRef() != "trunc") return;
  const at::Tensor& dividend = arguments["self"].toTensor();
  const c10::IValue& divisor = arguments["other"];
  const at::ScalarType dtype = divisor.isTensor() ? at::result_type(dividend, divisor.toTensor())
                                                  : at::result_type(dividend, divisor.toScalar());
  if (!dividend.is_cpu() || (dtype != at::kInt && dtype != at::kLong)) return;

  const int64_t lowest =
      dtype == at::kInt ? std::numeric_limits<int32_t>::min() : std::numeric_limits<int64_t>::min();
  const at::Tensor by =
      (divisor.isTensor() ? divisor.toTensor() : dividend.new_full({}, divisor.toScalar(), dtype));
  if (!by.is_cpu()) return;
  TORCH_CHECK(!dividend.to(dtype).eq(lowest).logical_and(by.to(dtype).eq(-1)).any().item<bool>(), lowest,
              " divided by -1 does not fit the dtype.");
}

void check_batch_norm(const Arguments& arguments) {
  const at::Tensor& input = arguments["input"].toTensor();
  TORCH_CHECK(input.dim() >= 2, "The input needs a batch and a channel dimension.");
  for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    const c10::IValue& value = arguments[name];
    TORCH_CHECK(!value.isTensor() || value.toTensor().numel() == input.size(1), name, " must have ",
                input.size(1), " elements, one for each channel.");
  }
  const c10::IValue& training = arguments["training"];
  TORCH_CHECK(!training.isBool() || training.toBool() ||
                  (arguments["running_mean"].isTensor() && arguments["running_var"].isTensor()),
              "Running statistics are needed outside training.");
}

void check_recurrent(const Arguments& arguments) {
  const int64_t layers = arguments["num_layers"].toInt();
  const auto weights = static_cast<int64_t>(arguments["params"].toListRef().size());
  const int64_t directions = arguments["bidirectional"].toBool() ? 2 : 1;
  const int64_t each = (arguments["has_biases"].toBool() ? 4 : 2) * directions;
  TORCH_CHECK(layers >= 1 && weights / each >= layers, "Each of the ", layers, " layers needs at least ",
              each, " weights, but there are ", weights, " in all.");
  const c10::IValue& state = arguments["hx"];
  for (const at::Tensor& part : state.isTensor() ? std::vector{state.toTensor()} : state.toTensorVector()) {
    TORCH_CHECK(part.dim() == 3 && part.size(0) == layers * directions,
                "The hidden state must have the shape [", layers * directions, ", batch, features], but has ",
                part.sizes(), ".");
  }
  if (const c10::IValue& sizes = arguments["batch_sizes"]; sizes.isTensor()) {
    TORCH_CHECK(
        sizes.toTensor().dim() == 1 && sizes.toTensor().numel() > 0 && sizes.toTensor().is_contiguous(),
        "batch_sizes must be a contiguous list with one entry for each step.");
  }
}

// oneDNN's kernel takes the weights on trust. It is not used for packed input or with a projection.
void check_lstm(const Arguments& arguments) {
  check_recurrent(arguments);
  const auto state = arguments["hx"].toTensorVector();
  if (!arguments["input"].isTensor() || state.size() != 2 || state[0].size(2) != state[1].size(2)) return;
  const at::Tensor& input = arguments["input"].toTensor();
  const int64_t batch = input.size(arguments["batch_first"].toBool() ? 0 : 1);
  TORCH_CHECK(input.dim() == 3 && state[0].size(1) == batch && state[1].size(1) == batch,
              "The input needs three dimensions, and the hidden state its batch size.");

  const auto weights = arguments["params"].toListRef();
  size_t next = 0;
  const auto expect = [&](at::IntArrayRef shape) {
    const at::IntArrayRef found = weights[next].toTensor().sizes();
    TORCH_CHECK(found == shape, "params[", next, "] must have the shape ", shape, ", but has ", found, ".");
    ++next;
  };
  const int64_t hidden = state[0].size(2);
  const int64_t directions = arguments["bidirectional"].toBool() ? 2 : 1;
  for (int64_t cell = 0; cell < state[0].size(0); ++cell) {
    expect({4 * hidden, cell < directions ? input.size(2) : hidden * directions});
    expect({4 * hidden, hidden});
    if (!arguments["has_biases"].toBool()) continue;
    expect({4 * hidden});
    expect({4 * hidden});
  }
}

// The CPU kernel uses each target as an offset into the classes.
void check_ctc_loss(const Arguments& arguments) {
  const at::Tensor& scores = arguments["log_probs"].toTensor();
  at::Tensor targets = arguments["targets"].toTensor();
  if (!scores.is_cpu() || !targets.is_cpu() || scores.dim() == 0) return;
  const c10::IValue& given = arguments["target_lengths"];
  const auto count =
      static_cast<int64_t>(given.isTensor() ? given.toTensor().numel() : given.toListRef().size());
  const auto length = [&](int64_t i) {
    return given.isTensor() ? given.toTensor().reshape(-1)[i].item<int64_t>() : given.toListRef()[i].toInt();
  };
  // Padding may hold anything.
  const at::Tensor wrong = targets.lt(0).logical_or(targets.ge(scores.size(-1)));
  if (!wrong.any().item<bool>()) return;
  int64_t start = 0;
  for (int64_t i = 0; i < count; ++i) {
    const at::Tensor used =
        targets.dim() == 2 ? wrong[i].narrow(0, 0, length(i)) : wrong.narrow(0, start, length(i));
    TORCH_CHECK_INDEX(!used.any().item<bool>(), "A target of sample ", i, " is not one of the ",
                      scores.size(-1), " classes.");
    start += length(i);
  }
}

// The CPU kernel reads each bag between two offsets, and checks only the first and the last of them.
void check_embedding_bag(const Arguments& arguments) {
  const at::Tensor& offsets = arguments["offsets"].toTensor();
  TORCH_CHECK(offsets.dim() == 1 && (offsets.numel() > 0 || arguments["indices"].toTensor().numel() == 0),
              "offsets must be a list with the start of each bag, but has the shape ", offsets.sizes(), ".");
  TORCH_CHECK(!offsets.is_cpu() || !offsets.to(at::kLong).diff().lt(0).any().item<bool>(),
              "offsets must not decrease.");
}

// The fused optimizers walk all their lists by the sizes of the parameters.
void check_fused_optimizer(const Arguments& arguments) {
  const auto parameters = arguments["self"].toListRef();
  for (const c10::IValue& argument : arguments.all()) {
    if (!argument.isList() || argument.is(arguments["state_steps"])) continue;
    const auto list = argument.toListRef();
    for (size_t i = 0; i < std::min(list.size(), parameters.size()); ++i) {
      const at::Tensor& parameter = parameters[i].toTensor();
      const at::Tensor& tensor = list[i].toTensor();
      TORCH_CHECK(tensor.sizes() == parameter.sizes() && tensor.is_non_overlapping_and_dense(),
                  "The gradient and state of parameter ", i, " must be dense and of its shape ",
                  parameter.sizes(), ", but one has the shape ", tensor.sizes(), " and the strides ",
                  tensor.strides(), ".");
    }
  }
}

void check_weight_norm(const Arguments& arguments) {
  const at::Tensor& direction = arguments["v"].toTensor();
  const int64_t dim = arguments["dim"].toInt();
  TORCH_CHECK(
      direction.numel() > 0 && (dim == -1 || arguments["g"].toTensor().numel() == direction.size(dim)),
      "v must not be empty, and g needs one element for each of its slices.");
}

// The CPU kernel takes a stride of 0 for 1, and reads past the elements.
void check_median(const Arguments& arguments) {
  const at::Tensor& self = arguments["self"].toTensor();
  const c10::IValue& dim = arguments["dim"];
  if (!dim.isInt() || !self.is_cpu() || self.dim() == 0) return;
  TORCH_CHECK(self.size(dim.toInt()) <= 1 || self.stride(dim.toInt()) != 0, "Dimension ", dim.toInt(),
              " is expanded from one element. Call contiguous() first.");
}

void check_combinations(const Arguments& arguments) {
  constexpr int64_t kMaxLength = 64;
  TORCH_CHECK_INDEX(arguments["r"].toInt() <= kMaxLength, "r may be at most ", kMaxLength, ".");
}

// Rounding the lower bound to a floating dtype adds one to it, and never ends if that overflows.
void check_random(const Arguments& arguments) {
  const c10::IValue& from = arguments["from"];
  TORCH_CHECK_INDEX(!from.isInt() || from.toInt() < std::numeric_limits<int64_t>::max(),
                    "from must be below the largest int64.");
}

// Each element takes a step for each degree, and nothing can interrupt it.
void check_polynomial(const Arguments& arguments) {
  constexpr int64_t kMaxDegree = 1 << 20;
  const c10::IValue& degree = arguments["n"];
  if (degree.isTensor() && !degree.toTensor().is_cpu()) return;
  const bool too_high = degree.isTensor()
                            ? degree.toTensor().to(at::kDouble).gt(kMaxDegree).any().item<bool>()
                            : degree.toScalar().toDouble() > kMaxDegree;
  TORCH_CHECK_INDEX(!too_high, "The degree n may be at most ", kMaxDegree, ".");
}

void check_grid(const Arguments& arguments) {
  TORCH_CHECK_INDEX(arguments["tensors"].toListRef().size() <= kMaxDimensions,
                    "Each tensor adds a dimension, and there may be at most ", kMaxDimensions, ".");
}

}  // namespace

Precondition precondition_for(std::string_view name) {
  static const std::unordered_map<std::string_view, Precondition> checks = {
      {"aten::div", check_division},
      {"aten::div_", check_division},
      {"aten::divide", check_division},
      {"aten::divide_", check_division},
      {"aten::native_batch_norm", check_batch_norm},
      {"aten::batch_norm_update_stats", check_batch_norm},
      {"aten::_native_batch_norm_legit", check_batch_norm},
      {"aten::_native_batch_norm_legit_functional", check_batch_norm},
      {"aten::_native_batch_norm_legit_no_training", check_batch_norm},
      {"aten::lstm", check_lstm},
      {"aten::gru", check_recurrent},
      {"aten::rnn_tanh", check_recurrent},
      {"aten::rnn_relu", check_recurrent},
      {"aten::ctc_loss", check_ctc_loss},
      {"aten::_ctc_loss", check_ctc_loss},
      {"aten::embedding_bag", check_embedding_bag},
      {"aten::_embedding_bag", check_embedding_bag},
      {"aten::_embedding_bag_forward_only", check_embedding_bag},
      {"aten::_fused_adam_", check_fused_optimizer},
      {"aten::_fused_adamw_", check_fused_optimizer},
      {"aten::_fused_adagrad_", check_fused_optimizer},
      {"aten::_fused_sgd_", check_fused_optimizer},
      {"aten::_weight_norm", check_weight_norm},
      {"aten::_weight_norm_interface", check_weight_norm},
      {"aten::median", check_median},
      {"aten::nanmedian", check_median},
      {"aten::combinations", check_combinations},
      {"aten::random", check_random},
      {"aten::random_", check_random},
      {"aten::meshgrid", check_grid},
      {"aten::cartesian_prod", check_grid},
  };
  if (name.find("_polynomial_") != std::string_view::npos) return check_polynomial;
  const auto found = checks.find(name);
  return found == checks.end() ? nullptr : found->second;
}

}  // namespace fulmen
