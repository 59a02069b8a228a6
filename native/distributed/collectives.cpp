// The collectives of a process group. Each starts an operation, and JavaScript chooses how to wait for it.
#include <ATen/ThreadLocalState.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <torch/csrc/distributed/c10d/comm.hpp>

#include "core/exports.h"
#include "distributed/background.h"
#include "distributed/group.h"

// The names that replace `_allgather_base` and its kin are missing from the oldest libtorch supported.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace fulmen {
namespace {

// A `Work` that can be waited for any number of times, from any thread. Gloo's own cannot.
class Operation {
 public:
  Operation(c10::intrusive_ptr<c10d::Work> work, const c10d::ProcessGroup& group)
      : work_(std::move(work)), on_stream_(supervised(group)), unknown_source_(is_from_anyone(work_)) {}

  bool is_finished() const { return finished_; }

  // Gives the sender, for a receive from any rank. Work on a CUDA stream is only put ahead of what the
  // calling thread launches next, unless `to_the_end`.
  int64_t wait(bool to_the_end) {
    const std::scoped_lock lock(mutex_);
    if (!finished_) {
      try {
        work_->wait();
        if (on_stream_) check_on_stream(to_the_end);
        if (unknown_source_) source_ = work_->sourceRank();
      } catch (...) {
        error_ = std::current_exception();
      }
      // It holds the tensors, and keeps the group's sockets open. That must not last until JavaScript
      // collects garbage, on a stream either, where the allocator already orders the memory's reuse.
      work_.reset();
      on_stream_.reset();
      finished_ = true;
    }
    if (error_) std::rethrow_exception(error_);
    return source_;
  }

 private:
  void check_on_stream(bool to_the_end) {
    while (to_the_end && !work_->isCompleted()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    // Work that has failed counts as completed.
    if (const auto failure = on_stream_->failure()) C10_THROW_ERROR(DistBackendError, *failure);
    if (const auto error = work_->exception()) std::rethrow_exception(error);
  }

  static bool is_from_anyone(const c10::intrusive_ptr<c10d::Work>& work) {
    return work->retrieveOpType() == c10d::OpType::RECVANYSOURCE;
  }

  std::mutex mutex_;
  c10::intrusive_ptr<c10d::Work> work_;
  std::shared_ptr<Supervised> on_stream_;
  const bool unknown_source_;
  std::atomic<bool> finished_ = false;
  std::exception_ptr error_;
  int64_t source_ = -1;
};

using Pending = std::shared_ptr<Operation>;

// A tensor as back ends need it. They take its memory as one block, and know nothing of autograd.
struct Block {
  at::Tensor tensor;
};

using Tensors = std::vector<at::Tensor>;

Tensors tensors_of(const std::vector<Block>& blocks) {
  Tensors tensors;
  for (const Block& block : blocks) tensors.push_back(block.tensor);
  return tensors;
}

// Ranks other than the root have no list in a gather or a scatter.
std::vector<Tensors> lists_of(const std::vector<Block>& blocks) {
  return blocks.empty() ? std::vector<Tensors>() : std::vector<Tensors>{tensors_of(blocks)};
}

Pending started(const Group& group, c10::intrusive_ptr<c10d::Work> work) {
  return std::make_shared<Operation>(std::move(work), *group.get());
}

// The group's own method would first allocate on the current GPU, which need not be this rank's.
c10::intrusive_ptr<c10d::Work> start_barrier(const c10d::ProcessGroup& group,
                                             const c10d::BarrierOptions& options) {
  return group.getDefaultBackend()->barrier(options);
}

template <typename Options>
Options rooted(const Group& group, int64_t root) {
  Options options;
  options.rootRank = checked_rank(root, group->getSize());
  return options;
}

template <typename Options>
Options reducing(const c10d::ReduceOp& op, Options options = {}) {
  options.reduceOp = op;
  return options;
}

int peer_of(const Group& group, int64_t rank) {
  TORCH_CHECK_INDEX(rank != group->getRank(), "A rank cannot send to itself.");
  return checked_rank(rank, group->getSize());
}

}  // namespace

template <>
struct Convert<Pending> : ConvertOpaque<Pending, 0x7e3b90d5a61cf428> {};

template <>
struct Convert<Block> {
  static Block read(Napi::Value value) {
    const at::Tensor tensor = Convert<at::Tensor>::read(value);
    TORCH_CHECK_TYPE(tensor.layout() == at::kStrided && tensor.is_contiguous(),
                     "Only dense, contiguous tensors can be sent or received. Use contiguous().");
    TORCH_CHECK_TYPE(!tensor.is_conj() && !tensor.is_neg(), "Use resolveConj() or resolveNeg() first.");
    return {tensor.detach()};
  }
};

template <>
struct Convert<c10d::ReduceOp> {
  static c10d::ReduceOp read(Napi::Value value) {
    const int64_t code = Convert<int64_t>::read(value);
    TORCH_CHECK_TYPE(code >= 0 && code <= c10d::ReduceOp::BXOR, "There is no reduction ", code, ".");
    return {static_cast<c10d::ReduceOp::RedOpType>(code)};
  }
};

void export_collectives(Exports& exports) {
  using In = const Group&;
  using One = const Block&;
  using Many = const std::vector<Block>&;
  using Op = const c10d::ReduceOp&;

  exports.function("isFinished", [](const Pending& operation) { return operation->is_finished(); });
  exports.function("wait", [](const Pending& operation) { return operation->wait(false); });
  exports.function("waitAsync", [](const Pending& operation, Napi::Value done) {
    // Some operations copy their result as they are waited for, which must happen in the caller's modes.
    in_background(done, [operation, modes = at::ThreadLocalState()] {
      const at::ThreadLocalStateGuard guard(modes);
      return deliver(operation->wait(true));
    });
  });

  // NCCL's ranks connect in their first collective, whose start blocks for good if one of them has died.
  exports.function("connectOnGpu", [](In held, int64_t gpu, Napi::Value done) {
    in_background(done, [gpu, group = held.get()] {
      c10d::BarrierOptions options;
      options.device_ids = {gpu};
      return deliver(Operation(start_barrier(*group, options), *group).wait(true));
    });
  });

  exports.function("barrier", [](In group) { return started(group, start_barrier(*group.get(), {})); });
  exports.function("broadcast", [](In group, One block, int64_t root) {
    Tensors tensors{block.tensor};
    return started(group, group->broadcast(tensors, rooted<c10d::BroadcastOptions>(group, root)));
  });
  exports.function("allReduce", [](In group, One block, Op op) {
    Tensors tensors{block.tensor};
    return started(group, group->allreduce(tensors, reducing<c10d::AllreduceOptions>(op)));
  });
  exports.function("reduce", [](In group, One block, int64_t root, Op op) {
    Tensors tensors{block.tensor};
    return started(group, group->reduce(tensors, reducing(op, rooted<c10d::ReduceOptions>(group, root))));
  });
  exports.function("allGather", [](In group, Many outputs, One input) {
    std::vector<Tensors> lists{tensors_of(outputs)};
    Tensors inputs{input.tensor};
    return started(group, group->allgather(lists, inputs));
  });
  exports.function("allGatherIntoTensor", [](In group, Block output, Block input) {
    return started(group, group->_allgather_base(output.tensor, input.tensor));
  });
  exports.function("reduceScatterTensor", [](In group, Block output, Block input, Op op) {
    const auto options = reducing<c10d::ReduceScatterOptions>(op);
    return started(group, group->_reduce_scatter_base(output.tensor, input.tensor, options));
  });
  exports.function("gather", [](In group, Many outputs, One input, int64_t root) {
    auto lists = lists_of(outputs);
    Tensors inputs{input.tensor};
    return started(group, group->gather(lists, inputs, rooted<c10d::GatherOptions>(group, root)));
  });
  exports.function("scatter", [](In group, One output, Many inputs, int64_t root) {
    auto lists = lists_of(inputs);
    Tensors outputs{output.tensor};
    return started(group, group->scatter(outputs, lists, rooted<c10d::ScatterOptions>(group, root)));
  });
  exports.function("allToAll", [](In group, Many outputs, Many inputs) {
    Tensors into = tensors_of(outputs);
    Tensors from = tensors_of(inputs);
    return started(group, group->alltoall(into, from));
  });
  exports.function("allToAllSingle", [](In group, Block output, Block input,
                                        std::vector<int64_t> output_sizes, std::vector<int64_t> input_sizes) {
    return started(group, group->alltoall_base(output.tensor, input.tensor, output_sizes, input_sizes));
  });
  exports.function("send", [](In group, One block, int64_t peer, int64_t tag) {
    Tensors tensors{block.tensor};
    return started(group, group->send(tensors, peer_of(group, peer), static_cast<int>(tag)));
  });
  exports.function("receive", [](In group, One block, std::optional<int64_t> peer, int64_t tag) {
    Tensors tensors{block.tensor};
    return started(group, peer ? group->recv(tensors, peer_of(group, *peer), static_cast<int>(tag))
                               : group->recvAnysource(tensors, static_cast<int>(tag)));
  });

  // Blocks. Graphs that saved these tensors stay usable, because their versions do not change.
  exports.function("broadcastCoalesced", [](In group, Tensors tensors, int64_t root) {
    constexpr size_t kBufferBytes = 256U << 20U;
    for (at::Tensor& tensor : tensors) tensor = tensor.variable_data();
    c10d::broadcast_coalesced(group.get(), tensors, kBufferBytes, checked_rank(root, group->getSize()));
  });
}

}  // namespace fulmen
