// Process groups over NCCL. Core runs their collectives, through the same interface as Gloo's.
#define USE_C10D_NCCL
#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "core/exports.h"
#include "distributed/group.h"

namespace fulmen {

void export_nccl(Exports& exports) {
  // Returns at once: the ranks connect in their first collective.
  exports.function("ncclGroup", [](const Store& store, int64_t rank, int64_t size, Milliseconds timeout) {
    // By default a failure makes NCCL's own threads end the process, which may be the user's service. These
    // variables are the only way to say otherwise, and a value that the user has set stays.
    const auto clean_up_only = std::to_string(static_cast<int>(c10d::CleanUpOnly));
    setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", clean_up_only.c_str(), /*replace=*/0);
    setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*replace=*/0);

    auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = timeout;
    const auto nccl = c10::make_intrusive<c10d::ProcessGroupNCCL>(store.get(), checked_rank(rank, size),
                                                                  static_cast<int>(size), options);
    return group_over(nccl, store.get(), {c10::kCUDA});
  });
}

}  // namespace fulmen
