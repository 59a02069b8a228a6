// Keeps small operators on the calling thread. Most of libtorch's do that themselves, but some fork at any
// size. Waking a thread costs more than such a call, and far more when other processes keep the cores busy.
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <mutex>

// libtorch brings these, and has MKL only on x86-64. Its own `set_num_threads` also rebuilds pools and
// caches.
extern "C" {
__attribute__((weak)) void omp_set_num_threads(int count);
__attribute__((weak)) int MKL_Set_Num_Threads_Local(int count);
}

namespace fulmen {
namespace {

// Every call passes this key, in backward too, and only factories have a kernel there.
constexpr auto kKey = c10::DispatchKey::BackendSelect;

// A call within these takes some tens of microseconds.
constexpr int64_t kMaxElements = 16'384;
constexpr double kMaxMultiplications = 1 << 20;

bool has_small_tensors(c10::ArrayRef<c10::IValue> arguments) {
  return std::ranges::all_of(arguments, [](const c10::IValue& argument) {
    if (argument.isTensorList()) return has_small_tensors(argument.toListRef());
    return !argument.isTensor() || argument.toTensor().numel() <= kMaxElements;
  });
}

// The factors are a product's last two tensors.
bool is_small_product(c10::ArrayRef<c10::IValue> arguments) {
  const auto right = std::find_if(arguments.rbegin(), arguments.rend(), std::mem_fn(&c10::IValue::isTensor));
  const at::Tensor& columns = right->toTensor();
  return columns.dim() > 1 && !columns.is_nested() &&
         static_cast<double>(std::next(right)->toTensor().numel()) * static_cast<double>(columns.size(-1)) <=
             kMaxMultiplications;
}

class OneThread {
 public:
  explicit OneThread(int usual) : usual_(usual), usual_of_mkl_(MKL_Set_Num_Threads_Local(1)) {
    omp_set_num_threads(1);
  }
  ~OneThread() {
    omp_set_num_threads(usual_);
    MKL_Set_Num_Threads_Local(usual_of_mkl_);
  }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  int usual_;
  int usual_of_mkl_;
};

template <bool (*kIsSmall)(c10::ArrayRef<c10::IValue>)>
void run(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  std::optional<OneThread> alone;
  const int threads = keys.has_backend(c10::BackendComponent::CPUBit) ? at::get_num_threads() : 1;
  if (threads > 1 && kIsSmall(torch::jit::last(*stack, handle.schema().arguments().size())))
    alone.emplace(threads);
  handle.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

void register_kernels() {
  // Another copy of the addon may have been here first.
  if (c10::Dispatcher::singleton().findSchemaOrThrow("aten::mm", "").hasKernelForDispatchKey(kKey)) return;
  // Never destroyed: at exit, other threads may still be calling operators.
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  for (const char* name : {"mm", "addmm", "bmm", "baddbmm"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run<is_small_product>>());
  }
  for (const char* name : {"_softmax",
                           "_softmax_backward_data",
                           "_log_softmax",
                           "_log_softmax_backward_data",
                           "nll_loss_backward",
                           "gelu",
                           "gelu_backward",
                           "log_sigmoid_forward",
                           "max.dim",
                           "min.dim",
                           "native_batch_norm",
                           "native_batch_norm_backward",
                           "native_layer_norm",
                           "native_layer_norm_backward",
                           "_scaled_dot_product_flash_attention_for_cpu",
                           "_scaled_dot_product_flash_attention_for_cpu_backward",
                           "_fused_adam_",
                           "_fused_adamw_",
                           "_fused_sgd_",
                           "_fused_adagrad_"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run<has_small_tensors>>());
  }
}

}  // namespace

void keep_small_calls_on_one_thread() {
  static std::once_flag once;
  // On arm64, libtorch's products keep a thread count of their own, which cannot be set for one call.
  if (omp_set_num_threads != nullptr && MKL_Set_Num_Threads_Local != nullptr)
    std::call_once(once, register_kernels);
}

}  // namespace fulmen
