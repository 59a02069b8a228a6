// Joins the kernels to libtorch: reads boxed arguments by a kernel's parameter types, and makes its results.
#include "kernels/operators.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/stable/c/shim.h>

#include <tuple>
#include <unordered_map>

#include "kernels/kernels.h"

namespace fulmen::kernels {
namespace {

Dims dims_of(c10::IntArrayRef values) {
  Dims dims;
  for (const Index value : values) dims.push_back(value);
  return dims;
}

template <typename T>
View<T> view_of(const at::TensorBase& tensor) {
  View<T> view{.sizes = dims_of(tensor.sizes()),
               .strides = dims_of(tensor.strides()),
               .numel = tensor.numel(),
               .contiguous = tensor.is_contiguous(),
               .dense = tensor.is_non_overlapping_and_dense(),
               .channels_last = tensor.suggest_memory_format() == at::MemoryFormat::ChannelsLast};
  if constexpr (std::is_const_v<T>) {
    view.data = static_cast<T*>(tensor.const_data_ptr());
  } else {
    view.data = static_cast<T*>(tensor.mutable_data_ptr());
  }
  return view;
}

// Each `read` says whether the value fits the type.

template <typename T>
bool read(const c10::IValue& value, View<T>& view) {
  if (!value.isTensor()) return false;
  const at::Tensor& tensor = value.toTensor();
  const bool plain = tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided &&
                     !tensor.is_nested() && !tensor.is_neg() && !tensor._is_zerotensor();
  if (!plain || tensor.dtype() != caffe2::TypeMeta::Make<std::remove_const_t<T>>()) return false;
  if (tensor.dim() > Dims::kCapacity || tensor.numel() == 0 || tensor.storage().data() == nullptr)
    return false;
  view = view_of<T>(tensor);
  return true;
}

template <typename T>
bool read(const c10::IValue& value, std::vector<View<T>>& views) {
  views.reserve(value.toListRef().size());
  return std::ranges::all_of(value.toListRef(),
                             [&](const auto& item) { return read(item, views.emplace_back()); });
}

bool read(const c10::IValue& value, Dims& dims) {
  if (!value.isList() || std::ssize(value.toListRef()) > Dims::kCapacity) return false;
  for (const c10::IValue& item : value.toListRef()) dims.push_back(item.toInt());
  return true;
}

// libtorch refuses a number that float32 cannot hold.
bool read(const c10::IValue& value, double& number) {
  if (!value.isDouble() && !value.isInt()) return false;
  number = value.toScalar().toDouble();
  return std::abs(number) <= std::numeric_limits<float>::max();
}

bool read(const c10::IValue& value, Index& number) {
  number = value.toInt();
  return true;
}

bool read(const c10::IValue& value, bool& flag) {
  flag = value.toBool();
  return true;
}

bool read(const c10::IValue& value, std::string_view& text) {
  text = value.toStringView();
  return true;
}

bool read(const c10::IValue& value, Wanted& wanted) {
  const auto flags = value.toListRef();
  if (flags.size() != 3) return false;
  wanted = {flags[0].toBool(), flags[1].toBool(), flags[2].toBool()};
  return true;
}

bool read(const c10::IValue& value, Absent /*absent*/) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

template <typename T>
bool read(const c10::IValue& value, optional<T>& given) {
  return read(value, Absent{}) || read(value, given.emplace());
}

class NewTensors final : public Results {
 public:
  Output floats(const Dims& sizes) override {
    return add<float>(at::detail::empty_cpu(list(sizes), at::kFloat));
  }

  Output floats(const Dims& sizes, const Dims& strides) override {
    return add<float>(at::detail::empty_strided_cpu(list(sizes), list(strides), at::kFloat));
  }

  View<int64_t> integers(const Dims& sizes, const Dims& strides) override {
    return add<int64_t>(at::detail::empty_strided_cpu(list(sizes), list(strides), at::kLong));
  }

  void skip() override { tensors_.emplace_back(); }

  void move_to(torch::jit::Stack& stack) {
    for (at::Tensor& tensor : tensors_) stack.emplace_back(std::move(tensor));
  }

 private:
  static c10::IntArrayRef list(const Dims& dims) { return {dims.begin(), dims.end()}; }

  template <typename T>
  View<T> add(at::TensorBase tensor) {
    return view_of<T>(tensors_.emplace_back(std::move(tensor)));
  }

  c10::SmallVector<at::Tensor, 3> tensors_;
};

template <typename... Parameters>
bool call(bool (*kernel)(Results&, Parameters...), torch::jit::Stack& stack) {
  std::tuple<std::decay_t<Parameters>...> arguments;
  NewTensors results;
  const auto first = stack.end() - sizeof...(Parameters);
  auto run = [&, next = first](auto&... argument) mutable {
    return (read(*next++, argument) && ...) && kernel(results, argument...);
  };
  if (!std::apply(run, arguments)) return false;
  stack.erase(first, stack.end());
  results.move_to(stack);
  return true;
}

template <auto kKernel>
bool boxed(torch::jit::Stack& stack) {
  return call(kKernel, stack);
}

bool processor_is_supported() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return true;
#endif
}

}  // namespace

Kernel find(const c10::OperatorHandle& handle) {
  static const auto kernels = [] {
    const std::unordered_map<std::string_view, Kernel> by_name = {
        {"aten::mm", boxed<mm>},
        {"aten::addmm", boxed<addmm>},
        {"aten::bmm", boxed<bmm>},
        {"aten::relu", boxed<relu>},
        {"aten::threshold_backward", boxed<threshold_backward>},
        {"aten::gelu", boxed<gelu>},
        {"aten::gelu_backward", boxed<gelu_backward>},
        {"aten::silu", boxed<silu>},
        {"aten::silu_backward", boxed<silu_backward>},
        {"aten::sigmoid", boxed<sigmoid>},
        {"aten::tanh", boxed<tanh>},
        {"aten::tanh_backward", boxed<tanh_backward>},
        {"aten::sum.dim_IntList", boxed<sum>},
        {"aten::_softmax", boxed<softmax>},
        {"aten::_softmax_backward_data", boxed<softmax_backward>},
        {"aten::_log_softmax", boxed<log_softmax>},
        {"aten::_log_softmax_backward_data", boxed<log_softmax_backward>},
        {"aten::nll_loss_forward", boxed<nll_loss>},
        {"aten::nll_loss_backward", boxed<nll_loss_backward>},
        {"aten::mse_loss", boxed<mse_loss>},
        {"aten::mse_loss_backward", boxed<mse_loss_backward>},
        {"aten::native_layer_norm", boxed<layer_norm>},
        {"aten::native_layer_norm_backward", boxed<layer_norm_backward>},
        {"aten::native_batch_norm", boxed<batch_norm>},
        {"aten::native_batch_norm_backward", boxed<batch_norm_backward>},
        {"aten::_foreach_add_.List", boxed<foreach_add>},
        {"aten::_fused_sgd_", boxed<sgd>},
        {"aten::_fused_adam_", boxed<adam<false>>},
        {"aten::_fused_adamw_", boxed<adam<true>>},
        {"aten::max_pool2d_with_indices", boxed<max_pool>},
        {"aten::max_pool2d_with_indices_backward", boxed<max_pool_backward>},
        {"aten::_scaled_dot_product_flash_attention_for_cpu", boxed<attention>},
        {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", boxed<attention_backward>},
        {"aten::convolution", boxed<convolution>},
        {"aten::convolution_backward", boxed<convolution_backward>},
    };
    std::unordered_map<c10::OperatorHandle, Kernel> by_handle;
    if (!processor_is_supported()) return by_handle;
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const auto& [name, kernel] : by_name) {
      const size_t dot = std::min(name.find('.'), name.size());
      const std::string overload(name.substr(std::min(dot + 1, name.size())));
      by_handle.emplace(
          dispatcher.findSchemaOrThrow(std::string(name.substr(0, dot)).c_str(), overload.c_str()), kernel);
    }
    return by_handle;
  }();
  const auto found = kernels.find(handle);
  return found == kernels.end() ? nullptr : found->second;
}

Scratch::Scratch(Index count)
    : memory_(static_cast<float*>(c10::GetCPUAllocator()->raw_allocate(count * sizeof(float)))) {}

void Scratch::Free::operator()(float* memory) const {
  c10::GetCPUAllocator()->raw_deallocate(memory);
}

bool libtorch_is_wider() {
  static const bool wider = at::get_cpu_capability() == "AVX512";
  return wider;
}

Index thread_count() {
  return at::get_num_threads();
}

// libtorch's `parallel_for` is a template over OpenMP. This entry to it needs no OpenMP runtime of our own.
void fork(Index count, Index grain, void (*body)(Index, Index, void*), void* context) {
  // Allocating is all that can fail in a kernel's body.
  if (torch_parallel_for(0, count, grain, body, context) != AOTI_TORCH_SUCCESS) throw std::bad_alloc();
}

}  // namespace fulmen::kernels
