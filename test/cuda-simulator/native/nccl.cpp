// NCCL. A collective waits for the other ranks in the GPU's queue, and moves real data if there is little.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "communicator.h"
#include "gpu.h"

namespace simulator {
namespace {

constexpr int kEveryRank = -1;

template <typename T>
void combine(std::string& total, const std::string& part, ncclRedOp_t op, int ranks_so_far) {
  auto* const totals = reinterpret_cast<T*>(total.data());
  const auto* const parts = reinterpret_cast<const T*>(part.data());
  for (size_t i = 0; i < total.size() / sizeof(T); ++i) {
    const T a = totals[i], b = parts[i];
    totals[i] = op == ncclMax    ? std::max(a, b)
                : op == ncclMin  ? std::min(a, b)
                : op == ncclProd ? a * b
                : op == ncclAvg  ? (a * ranks_so_far + b) / (ranks_so_far + 1)
                                 : a + b;
  }
}

struct DataType {
  const char* name;
  size_t bytes;
  // Null for the floats that C++ lacks. Their reduction is the first rank's value.
  decltype(&combine<float>) reducer;
};

// In the order of `ncclDataType_t`.
constexpr std::array<DataType, 12> kDataTypes{{
    {"int8", 1, combine<int8_t>},
    {"uint8", 1, combine<uint8_t>},
    {"int32", 4, combine<int32_t>},
    {"uint32", 4, combine<uint32_t>},
    {"int64", 8, combine<int64_t>},
    {"uint64", 8, combine<uint64_t>},
    {"float16", 2, nullptr},
    {"float32", 4, combine<float>},
    {"float64", 8, combine<double>},
    {"bfloat16", 2, nullptr},
    {"float8_e4m3", 1, nullptr},
    {"float8_e5m2", 1, nullptr},
}};

// Every collective is an exchange of pieces of `count` elements, from the senders to the receivers.
struct Collective {
  const char* name;
  ncclComm_t communicator;
  size_t count;
  ncclDataType_t type;
  const void* input;
  void* output;
  int sender = kEveryRank;
  int receiver = kEveryRank;
  // Whether the input has a piece for each receiver, and not one for all.
  bool scatters = false;
  // What a receiver does with the pieces. Without one, it lays them end to end.
  std::optional<ncclRedOp_t> reduction{};

  void run() const {
    if (faults.nccl_error.exchange(false)) communicator->status = ncclRemoteError;
    if (faults.nccl_hang.exchange(false) || communicator->status != ncclSuccess) return communicator->hang();
    if (includes(sender, communicator->rank) && !is("recv")) send();
    if (includes(receiver, communicator->rank) && !is("send")) receive();
  }

  bool is(std::string_view kind) const { return name == kind; }

 private:
  static bool includes(int ranks, int rank) { return ranks == kEveryRank || ranks == rank; }

  size_t moved_bytes() const {
    const size_t bytes = count * kDataTypes[type].bytes;
    return bytes > kMaxMovedBytes ? 0 : bytes;
  }

  // It starts each message, so that a receiver can tell that the sender made another call.
  std::string signature() const {
    return (is("recv") ? "send" : name) + (" of " + std::to_string(count)) + ' ' + kDataTypes[type].name +
           '\n';
  }

  void send() const {
    for (int rank = 0; rank < communicator->size; ++rank) {
      const char* const piece = static_cast<const char*>(input) + (scatters ? rank * moved_bytes() : 0);
      if (includes(receiver, rank)) communicator->send(rank, signature().append(piece, moved_bytes()));
    }
  }

  void receive() const {
    std::string result;
    for (int rank = 0; rank < communicator->size; ++rank) {
      if (!includes(sender, rank)) continue;
      const auto message = communicator->receive(rank);
      if (!message) return;
      if (!message->starts_with(signature())) return mismatch(rank, *message);
      const std::string piece = message->substr(signature().size());
      if (!reduction || rank == 0) {
        result += piece;
      } else if (const auto reducer = kDataTypes[type].reducer) {
        reducer(result, piece, *reduction, rank);
      }
    }
    result.copy(static_cast<char*>(output), result.size());
  }

  // NCCL would hang or mix data up. An error is quicker to understand.
  void mismatch(int rank, const std::string& message) const {
    std::fprintf(stderr, "Simulated NCCL: rank %d called %s, but rank %d called %s", rank,
                 message.substr(0, message.find('\n')).c_str(), communicator->rank, signature().c_str());
    communicator->status = ncclInvalidUsage;
    communicator->hang();
  }
};

// The calls of an open group. Its receives come last, because they may depend on its sends.
thread_local int group_depth = 0;
thread_local std::vector<Collective> grouped_receives;

void enqueue(const Collective& collective) {
  run_in_background([collective] { collective.run(); });
}

ncclResult_t start(const Collective& collective, cudaStream_t stream) {
  if (use_device()) return ncclUnhandledCudaError;
  ++counters.collectives;
  log(event_on("collective", stream)
          .set("name", collective.name)
          .set("count", collective.count)
          .set("dtype", kDataTypes[collective.type].name)
          .set("communicator", collective.communicator->name));
  if (group_depth > 0 && collective.is("recv")) {
    grouped_receives.push_back(collective);
  } else {
    enqueue(collective);
  }
  return ncclSuccess;
}

Json communicator_event(std::string_view action, ncclComm_t communicator) {
  return Json()
      .set("kind", "communicator")
      .set("action", action)
      .set("communicator", communicator->name)
      .set("rank", communicator->rank);
}

}  // namespace
}  // namespace simulator

using namespace simulator;

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  *id = {};
  (std::to_string(getpid()) + '-' + std::to_string(now)).copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

// A communicator is never freed, because collectives in the queue may still name it.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (use_device()) return ncclUnhandledCudaError;
  if (faults.killed_in_nccl_init) std::raise(SIGKILL);
  ncclComm* const communicator = *result = new ncclComm(id.internal, rank, size);
  const char* const algorithms = std::getenv("NCCL_ALGO");
  log(communicator_event("init", communicator)
          .set("device", current_device())
          .set("algorithms", algorithms ? algorithms : ""));
  const auto connect = [communicator] {
    return communicator->status = communicator->meet() ? ncclSuccess : ncclInternalError;
  };
  if (!config || config->blocking != 0) return connect();
  std::thread(connect).detach();
  return ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t* result, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(result, size, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* status) {
  if (!communicator) return ncclInvalidArgument;
  *status = communicator->status;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  if (!communicator) return ncclSuccess;
  log(communicator_event("abort", communicator));
  communicator->abort();
  // NCCL's callers wait for a communicator that does not block until it is no longer in progress.
  if (communicator->status == ncclInProgress) communicator->status = ncclInternalError;
  return ncclSuccess;
}

// As in NCCL, it waits for this rank's work, and for the other ranks to call it too.
ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  wait_until(end_of_queue());
  communicator->meet();
  log(communicator_event("destroy", communicator));
  communicator->abort();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t communicator, int* size) {
  *size = communicator->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t communicator, int* rank) {
  *rank = communicator->rank;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--group_depth == 0) std::ranges::for_each(std::exchange(grouped_receives, {}), enqueue);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return start({"allReduce", comm, count, type, input, output, kEveryRank, kEveryRank, false, op}, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return start({"reduce", comm, count, type, input, output, kEveryRank, root, false, op}, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return start({"reduceScatter", comm, count, type, input, output, kEveryRank, kEveryRank, true, op}, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return start({"allGather", comm, count, type, input, output}, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return start({"broadcast", comm, count, type, input, output, root}, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclGather(const void* input, void* output, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return start({"gather", comm, count, type, input, output, kEveryRank, root}, stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  return start({"allToAll", comm, count, type, input, output, kEveryRank, kEveryRank, true}, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return start({"send", comm, count, type, input, nullptr, comm->rank, peer}, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return start({"recv", comm, count, type, nullptr, output, peer, comm->rank}, stream);
}
