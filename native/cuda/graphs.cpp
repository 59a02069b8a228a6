// CUDA Graphs for compiled steps. `capture/graphed_replay.cpp` decides what goes into them.
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/headeronly/version.h>

#include <array>

#include "capture/device_graphs.h"
#include "core/exports.h"
#include "cuda/gpu.h"

namespace fulmen {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;
using c10::cuda::CUDAStream;

// In older versions a capture that fails spoils the allocator and the generator, and any capture makes the
// draws of other threads fail.
constexpr bool kCapturesAreSafe = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;

// Room for the pool and for an eager step beside it, in halves of the graphs' bytes. One half is for the
// gaps.
constexpr size_t kHalvesOfRoom = 5;

// A capture's operators have warned already, in the runs before it. And a finalizer must not call JavaScript.
class Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// libtorch frees a pool with its last graph, and its name must not be used after that.
using Pool = std::shared_ptr<const c10::MempoolId_t>;

Pool pool_of_thread(c10::DeviceIndex gpu) {
  static thread_local std::array<Pool::weak_type, C10_COMPILE_TIME_MAX_GPUS> pools;
  Pool pool = pools.at(gpu).lock();
  if (!pool) pools.at(gpu) = pool = std::make_shared<const c10::MempoolId_t>(at::cuda::graph_pool_handle());
  return pool;
}

// libtorch hands out its own streams again and again, and whoever else had one would be captured too.
CUDAStream stream_for_captures(c10::DeviceIndex gpu) {
  static std::array<cudaStream_t, C10_COMPILE_TIME_MAX_GPUS> streams{};
  if (streams.at(gpu) == nullptr)
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&streams.at(gpu), cudaStreamNonBlocking));
  return c10::cuda::getStreamFromExternal(streams.at(gpu), gpu);
}

bool is_on_gpu(const void* pointer) {
  cudaPointerAttributes attributes{};
  C10_CUDA_CHECK(cudaPointerGetAttributes(&attributes, pointer));
  return attributes.type == cudaMemoryTypeDevice;
}

// CUDA captures a copy from the host without complaint, and reads whatever is at that address at each launch.
bool needs_host(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  C10_CUDA_CHECK(cudaGraphNodeGetType(node, &type));
  if (type != cudaGraphNodeTypeMemcpy) return type == cudaGraphNodeTypeHost;
  cudaMemcpy3DParms copy{};
  C10_CUDA_CHECK(cudaGraphMemcpyNodeGetParams(node, &copy));
  return !is_on_gpu(copy.srcPtr.ptr) || !is_on_gpu(copy.dstPtr.ptr);
}

class Graph final : public capture::DeviceGraph {
 public:
  // Starts to capture the current stream.
  explicit Graph(c10::DeviceIndex gpu)
      : gpu_(gpu),
        pool_(pool_of_thread(gpu)),
        generator_(at::cuda::detail::getDefaultCUDAGenerator(gpu)),
        captured_(generator_.graphsafe_get_state()) {
    // Other threads, such as NCCL's watchdog, go on calling CUDA.
    graph_->capture_begin(*pool_, cudaStreamCaptureModeThreadLocal);
  }

  ~Graph() override {
    const std::scoped_lock lock(capture_mutex());
    const Silence silence;
    // A launch that is under way reads its seed from memory that is about to be freed.
    if (was_launched_) {
      try {
        c10::cuda::getDefaultCUDAStream(gpu_).synchronize();
      } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
        // CUDA has failed for good, which its next use reports.
      }
    }
    graph_.reset();
  }

  void end_capture() { graph_->capture_end(); }

  void instantiate() {
    size_t count = 0;
    C10_CUDA_CHECK(cudaGraphGetNodes(graph_->raw_cuda_graph(), nullptr, &count));
    std::vector<cudaGraphNode_t> nodes(count);
    if (count > 0) C10_CUDA_CHECK(cudaGraphGetNodes(graph_->raw_cuda_graph(), nodes.data(), &count));
    TORCH_CHECK(std::ranges::none_of(nodes, needs_host), "A kernel's work passes through the host.");
    graph_->instantiate();
  }

  // A graph draws from the state that was in the default generator at its capture, and random streams take
  // turns there. So that state is lent the present one's place, which also holds if the two are the same.
  void launch() override {
    const std::scoped_lock lock(generator_.mutex());
    auto& present = *generator_.get<at::CUDAGeneratorImpl>();
    auto& captured = *captured_.get<at::CUDAGeneratorImpl>();
    const auto move_captured = [&](uint64_t seed, uint64_t offset) {
      captured.set_current_seed(seed);
      captured.set_philox_offset_per_thread(offset);
    };
    const uint64_t own_seed = captured.current_seed();
    const uint64_t own_offset = captured.philox_offset_per_thread();
    move_captured(present.current_seed(), present.philox_offset_per_thread());
    was_launched_ = true;
    graph_->replay();
    const uint64_t reached = captured.philox_offset_per_thread();
    move_captured(own_seed, own_offset);
    // Unlike `set_offset`, this does not restart cuDNN's RNN dropout.
    present.set_philox_offset_per_thread(reached);
  }

 private:
  c10::DeviceIndex gpu_;
  Pool pool_;
  at::Generator generator_;
  at::Generator captured_;  // It shares its state with the default generator as that was at the capture.
  std::unique_ptr<at::cuda::CUDAGraph> graph_ = std::make_unique<at::cuda::CUDAGraph>(/*keep_graph=*/true);
  bool was_launched_ = false;
};

class Capture final : public capture::GraphCapture {
 public:
  explicit Capture(c10::DeviceIndex gpu)
      : gpu_(gpu), on_gpu_(gpu), on_stream_(stream_for_captures(gpu)), open_(std::make_unique<Graph>(gpu)) {}

  ~Capture() override {
    try {
      if (open_) open_->end_capture();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
      // The error that spoilt the capture is already on its way.
    }
    // CUDA would give that error once more, to the next launch.
    (void)cudaGetLastError();
  }

  std::unique_ptr<capture::DeviceGraph> cut() override {
    auto graph = close();
    open_ = std::make_unique<Graph>(gpu_);
    return graph;
  }

  std::unique_ptr<capture::DeviceGraph> finish() override {
    auto graph = close();
    // libtorch clears a graph's seed on a stream of its own, and that must not overtake the first launch.
    c10::cuda::device_synchronize();
    return graph;
  }

 private:
  std::unique_ptr<Graph> close() {
    std::unique_ptr<Graph> graph = std::move(open_);
    graph->end_capture();
    graph->instantiate();
    return graph;
  }

  std::scoped_lock<std::recursive_mutex> lock_{capture_mutex()};
  Silence silence_;
  c10::DeviceIndex gpu_;
  c10::cuda::CUDAGuard on_gpu_;
  c10::cuda::CUDAStreamGuard on_stream_;
  std::unique_ptr<Graph> open_;
};

class Graphs final : public capture::DeviceGraphs {
 public:
  int settings() const override {
    const at::Context& context = at::globalContext();
    const auto uses_tf32 = [&](at::Float32Op op) {
      return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
    };
    int settings{c10::cuda::current_device()};
    for (const bool is_on :
         {context.userEnabledCuDNN(), context.benchmarkCuDNN(), context.deterministicCuDNN(),
          uses_tf32(at::Float32Op::MATMUL), uses_tf32(at::Float32Op::CONV)})
      settings = (settings * 2) + static_cast<int>(is_on);
    return settings;
  }

  // Graphs share a pool, so they need one stream to take turns on. Other allocators do not keep freed
  // addresses.
  bool can_launch(c10::Device device) const override {
    static const bool keeps_addresses = allocator::name() == "native" && allocator::isEnabled();
    return kCapturesAreSafe && keeps_addresses &&
           c10::cuda::getCurrentCUDAStream(device.index()) == c10::cuda::getDefaultCUDAStream(device.index());
  }

  std::unique_ptr<capture::GraphCapture> capture(c10::Device device, size_t bytes) const override {
    const std::scoped_lock lock(capture_mutex());
    // The pool cannot use what earlier steps left in the cache, and during a capture that is not given back.
    allocator::emptyCache();
    const size_t available = allocator::get()->getMemoryInfo(device.index()).first;
    return available / kHalvesOfRoom >= bytes / 2 ? std::make_unique<Capture>(device.index()) : nullptr;
  }

  void copy(c10::Device device, void* target, const void* source, size_t bytes) const override {
    if (bytes == 0) return;
    const c10::cuda::CUDAGuard guard(device);
    C10_CUDA_CHECK(
        cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, c10::cuda::getCurrentCUDAStream()));
  }
};

}  // namespace

void export_graphs(Exports& exports) {
  exports.function("graphs", []() -> const capture::DeviceGraphs* {
    static const Graphs graphs;
    return &graphs;
  });
}

}  // namespace fulmen
