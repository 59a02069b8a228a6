// libtorch's switches: grad mode, inference mode and autocast (all per thread), and the thread count.
#include "core/modes.h"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include "core/exports.h"

namespace fulmen {
namespace {

// OpenMP ends the process when it cannot start a thread.
constexpr int64_t kMaxThreads = 1024;

}  // namespace

Modes Modes::current() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  return {keys.included_,
          keys.excluded_,
          autograd.get_grad_mode(),
          autograd.get_inference_mode(),
          at::autocast::get_autocast_dtype(at::kCPU),
          at::autocast::get_autocast_dtype(at::kCUDA)};
}

void Modes::apply() const {
  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys.included_ = included;
  keys.excluded_ = excluded;
  c10::impl::_force_tls_local_dispatch_key_set(keys);
  c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  autograd.set_grad_mode(is_grad_enabled);
  autograd.set_inference_mode(is_inference);
  at::autocast::set_autocast_dtype(at::kCPU, cpu_autocast_dtype);
  at::autocast::set_autocast_dtype(at::kCUDA, cuda_autocast_dtype);
}

void export_modes(Exports& exports) {
  exports.unordered("isGradEnabled", [] { return c10::GradMode::is_enabled(); });
  exports.unordered("setGradEnabled", [](bool enabled) { c10::GradMode::set_enabled(enabled); });

  exports.unordered("isInferenceMode", [] { return c10::InferenceMode::is_enabled(); });
  exports.unordered("withInferenceMode", [](bool enabled, const Callback& body) {
    const c10::InferenceMode mode(enabled);
    // The guard ties this switch to the mode, but backward must stay on the calling thread.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    return body.call({});
  });

  exports.unordered("isAutocastEnabled",
                    [](at::Device device) { return at::autocast::is_autocast_enabled(device.type()); });
  exports.unordered("autocastDtype",
                    [](at::Device device) { return at::autocast::get_autocast_dtype(device.type()); });
  exports.unordered("setAutocast", [](at::Device device, bool enabled, at::ScalarType dtype) {
    // The weight cache is shared by the whole process, and would serve stale weights to other threads.
    at::autocast::set_autocast_cache_enabled(false);
    at::autocast::set_autocast_enabled(device.type(), enabled);
    at::autocast::set_autocast_dtype(device.type(), dtype);
  });

  exports.unordered("numThreads", [] { return int64_t{at::get_num_threads()}; });
  exports.function("setNumThreads", [](int64_t count) {
    TORCH_CHECK_INDEX(count >= 1 && count <= kMaxThreads, "torch.setNumThreads: expected 1 to ", kMaxThreads,
                      " threads, received ", count, ".");
    at::set_num_threads(static_cast<int>(count));
  });
}

}  // namespace fulmen
