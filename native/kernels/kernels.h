// The kernels, each with the parameters of its operator's schema. A call whose arguments do not fit these
// types never reaches one. A kernel returns false to decline, and does so before it makes a result or writes.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/view.h"

namespace fulmen::kernels {

using std::optional;

// An optional argument that the kernel takes only when it is left out.
struct Absent {};

// Which gradients are wanted: the input's, the weight's and the bias's.
struct Wanted {
  bool input, weight, bias;
};

using Inputs = std::vector<Input>;
using Outputs = std::vector<Output>;

// products.cpp
bool mm(Results&, const Input& left, const Input& right);
bool addmm(Results&, const Input& addend, const Input& left, const Input& right, double beta, double alpha);
bool bmm(Results&, const Input& left, const Input& right);

// activations.cpp
bool relu(Results&, const Input& input);
bool threshold_backward(Results&, const Input& grad, const Input& input, double threshold);
bool gelu(Results&, const Input& input, std::string_view approximate);
bool gelu_backward(Results&, const Input& grad, const Input& input, std::string_view approximate);
bool silu(Results&, const Input& input);
bool silu_backward(Results&, const Input& grad, const Input& input);
bool sigmoid(Results&, const Input& input);
bool tanh(Results&, const Input& input);
bool tanh_backward(Results&, const Input& grad, const Input& output);

// reductions.cpp
bool sum(Results&, const Input& input, const Dims& dims, bool keepdim, Absent dtype);
bool softmax(Results&, const Input& input, Index dim, bool half_to_float);
bool softmax_backward(Results&, const Input& grad, const Input& output, Index dim, Index input_dtype);
bool log_softmax(Results&, const Input& input, Index dim, bool half_to_float);
bool log_softmax_backward(Results&, const Input& grad, const Input& output, Index dim, Index input_dtype);

// losses.cpp
bool nll_loss(Results&, const Input& input, const Integers& target, Absent weight, Index reduction,
              Index ignored);
bool nll_loss_backward(Results&, const Input& grad, const Input& input, const Integers& target, Absent weight,
                       Index reduction, Index ignored, const Input& total_weight);
bool mse_loss(Results&, const Input& input, const Input& target, Index reduction);
bool mse_loss_backward(Results&, const Input& grad, const Input& input, const Input& target, Index reduction);

// layer_norm.cpp
bool layer_norm(Results&, const Input& input, const Dims& shape, const optional<Input>& weight,
                const optional<Input>& bias, double eps);
bool layer_norm_backward(Results&, const Input& grad, const Input& input, const Dims& shape,
                         const Input& mean, const Input& inverse_std, const optional<Input>& weight,
                         const optional<Input>& bias, Wanted wanted);

// batch_norm.cpp
bool batch_norm(Results&, const Input& input, const optional<Input>& weight, const optional<Input>& bias,
                const optional<Output>& running_mean, const optional<Output>& running_var, bool training,
                double momentum, double eps);
bool batch_norm_backward(Results&, const Input& grad, const Input& input, const optional<Input>& weight,
                         const optional<Input>& running_mean, const optional<Input>& running_var,
                         const Input& mean, const Input& inverse_std, bool training, double eps,
                         Wanted wanted);

// optimizers.cpp
bool foreach_add(Results&, const Outputs& targets, const Inputs& terms, double alpha);
bool sgd(Results&, const Outputs& parameters, const Inputs& grads, const Outputs& velocities,
         double weight_decay, double momentum, double lr, double dampening, bool nesterov, bool maximize,
         bool is_first_step, Absent grad_scale, Absent found_inf);
template <bool kDecoupled>
bool adam(Results&, const Outputs& parameters, const Inputs& grads, const Outputs& means,
          const Outputs& squares, const Outputs& largest_squares, const Inputs& steps, double lr,
          double beta1, double beta2, double weight_decay, double eps, bool amsgrad, bool maximize,
          Absent grad_scale, Absent found_inf);

// pooling.cpp
bool max_pool(Results&, const Input& input, const Dims& size, const Dims& stride, const Dims& padding,
              const Dims& dilation, bool ceil_mode);
bool max_pool_backward(Results&, const Input& grad, const Input& input, const Dims& size, const Dims& stride,
                       const Dims& padding, const Dims& dilation, bool ceil_mode, const Integers& indices);

// attention.cpp
bool attention(Results&, const Input& query, const Input& key, const Input& value, double dropout,
               bool causal, const optional<Input>& mask, optional<double> scale);
bool attention_backward(Results&, const Input& grad, const Input& query, const Input& key, const Input& value,
                        const Input& output, const Input& log_sums, double dropout, bool causal,
                        const optional<Input>& mask, optional<double> scale);

// convolution.cpp
bool convolution(Results&, const Input& input, const Input& weight, const optional<Input>& bias,
                 const Dims& stride, const Dims& padding, const Dims& dilation, bool transposed,
                 const Dims& output_padding, Index groups);
bool convolution_backward(Results&, const Input& grad, const Input& input, const Input& weight,
                          const optional<Dims>& bias_sizes, const Dims& stride, const Dims& padding,
                          const Dims& dilation, bool transposed, const Dims& output_padding, Index groups,
                          Wanted wanted);

}  // namespace fulmen::kernels
