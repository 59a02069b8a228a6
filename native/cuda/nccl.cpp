// Process groups over NCCL. Core runs their collectives, through the same interface as Gloo's.
#define USE_C10D_NCCL
#include <c10/cuda/CUDAFunctions.h>

#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "core/exports.h"
#include "distributed/group.h"

namespace fulmen {
namespace {

class NcclBackend final : public c10d::ProcessGroupNCCL, public Supervised {
 public:
  using ProcessGroupNCCL::ProcessGroupNCCL;

  // A barrier has no tensor to take its GPU from. Before the first collective, libtorch would guess it from
  // the rank, and that may be another job's GPU.
  c10::intrusive_ptr<c10d::Work> barrier(const c10d::BarrierOptions& given) override {
    c10d::BarrierOptions options = given;
    const c10::DeviceIndex current = c10::cuda::current_device();
    if (options.device_ids.empty() && usedDeviceIdxs_.empty() && c10::cuda::hasPrimaryContext(current))
      options.device_ids = {current};
    return ProcessGroupNCCL::barrier(options);
  }

  std::optional<std::string> failure() override {
    const std::scoped_lock lock(failure_mutex_);
    if (!failure_) failure_ = find_failure();
    return failure_;
  }

  void interrupt(const std::string& reason) override {
    if (const std::scoped_lock lock(failure_mutex_); !failure_)
      failure_ = "NCCL was stopped, because " + reason;
    abortComms(failure());
  }

 private:
  // libtorch's watchdog notes an error before it aborts the kernels, so no result is read while this is
  // empty.
  std::optional<std::string> find_failure() {
    const c10d::ErrorType noted = getError();
    if (noted == c10d::ErrorType::TIMEOUT)
      return c10::str("An NCCL collective timed out after ", options_->timeout.count(), " ms.");
    // An abort holds the lock for as long as it takes. A shutdown destroys the communicators.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && !terminateProcessGroup_) {
      try {
        for (auto& [device, communicator] : devNCCLCommMap_) {
          if (const auto error = checkForNCCLErrors(communicator)) std::rethrow_exception(error);
        }
      } catch (const c10::Error& error) {
        return error.what_without_backtrace();
      }
    }
    if (noted == c10d::ErrorType::SUCCESS) return std::nullopt;
    return "NCCL error: a collective failed.";
  }

  std::mutex failure_mutex_;
  std::optional<std::string> failure_;
};

// These variables are the only way to configure libtorch's threads. A value that the user has set stays.
void set_default(const char* name, const std::string& value) {
  setenv(name, value.c_str(), /*replace=*/0);
}

void configure(bool deterministic) {
  // After an NCCL error, a timeout or a CUDA error, they would end the process, which may be the user's
  // service.
  set_default("TORCH_NCCL_ASYNC_ERROR_HANDLING", std::to_string(static_cast<int>(c10d::CleanUpOnly)));
  set_default("TORCH_NCCL_ENABLE_MONITORING", "0");
  set_default("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0");
  // They would leave the GPU blocked for a minute after each failed collective, to write a trace.
  set_default("TORCH_NCCL_DUMP_ON_TIMEOUT", "0");
  set_default("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "0");
  // Reductions inside an NVSwitch do not add in a fixed order.
  if (deterministic) set_default("NCCL_ALGO", "^NVLS");
}

}  // namespace

void export_nccl(Exports& exports) {
  // Returns at once: the ranks connect in their first collective.
  exports.function("ncclGroup", [](const Store& store, int64_t rank, int64_t size, Milliseconds timeout,
                                   bool deterministic) {
    configure(deterministic);
    auto options = NcclBackend::Options::create();
    options->timeout = timeout;
    const auto nccl = c10::make_intrusive<NcclBackend>(store.get(), checked_rank(rank, size),
                                                       static_cast<int>(size), options);
    return group_over(nccl, store.get(), {c10::kCUDA});
  });
}

}  // namespace fulmen
