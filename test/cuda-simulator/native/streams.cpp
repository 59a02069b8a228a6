// Streams, events, the host's waits for them, and the capture of a stream's work into a graph.
#include <chrono>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "gpu.h"

// CUDA's headers declare these five and leave them incomplete.

struct CUgraphNode_st : simulator::Work {};

struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace simulator {

struct Capture {
  unsigned long long id;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::unique_ptr<CUgraph_st> graph = std::make_unique<CUgraph_st>();  // Null once the capture has ended.
  bool is_invalid = false;
};

}  // namespace simulator

struct CUstream_st {
  int64_t id;
  int device;
  int priority;
  std::shared_ptr<simulator::Capture> capture{};
};

struct CUevent_st {
  int device;
  int64_t stream = 0;
  uint64_t position = 0;
  std::chrono::steady_clock::time_point time{};
  std::shared_ptr<simulator::Capture> capture{};
};

namespace simulator {
namespace {

std::atomic<int64_t> last_id;
thread_local cudaStreamCaptureMode mode_of_thread = cudaStreamCaptureModeGlobal;

struct OpenCaptures {
  std::mutex mutex;
  std::set<Capture*> all;
};

bool is_default(cudaStream_t stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

int64_t id_of(cudaStream_t stream) {
  return is_default(stream) ? 0 : stream->id;
}

Capture* if_open(const std::shared_ptr<Capture>& capture) {
  return capture && capture->graph ? capture.get() : nullptr;
}

Capture* capture_of(cudaStream_t stream) {
  return is_default(stream) ? nullptr : if_open(stream->capture);
}

// Captured work does not run, so the host cannot wait for it. Trying to spoils the capture.
cudaError_t refuse(Capture& capture, cudaError_t error = cudaErrorStreamCaptureUnsupported) {
  capture.is_invalid = true;
  return fail(error);
}

cudaError_t respect_captures() {
  if (mode_of_thread == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  auto& [mutex, captures] = forever<OpenCaptures>();
  const std::scoped_lock lock(mutex);
  for (Capture* capture : captures) {
    const bool is_own = capture->thread == std::this_thread::get_id();
    const bool binds_all = capture->mode == cudaStreamCaptureModeGlobal && mode_of_thread == capture->mode;
    if (binds_all || (is_own && capture->mode != cudaStreamCaptureModeRelaxed)) return refuse(*capture);
  }
  return cudaSuccess;
}

cudaError_t synchronize(const Json& event, uint64_t position) {
  if (const auto error = respect_captures()) return error;
  ++counters.syncs;
  trace(event);
  if (const auto error = poll_device()) return error;
  wait_until(position);
  return poll_device();
}

cudaError_t query(uint64_t position) {
  if (const auto error = respect_captures()) return error;
  if (const auto error = poll_device()) return error;
  return has_reached(position) ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

Json event_on(std::string_view kind, cudaStream_t stream) {
  const int device = is_default(stream) ? current_device() : stream->device;
  Json event = Json().set("kind", kind).set("device", device).set("stream", id_of(stream));
  return capture_of(stream) ? event.raw("captured", "true") : event;
}

cudaError_t submit(cudaStream_t stream, Work work) {
  if (Capture* const capture = capture_of(stream)) {
    if (faults.refused_capture.exchange(false)) return refuse(*capture);
    if (capture->is_invalid) return fail(cudaErrorStreamCaptureInvalidated);
    capture->graph->nodes.push_back({std::move(work)});
  } else if (work.task) {
    run_in_order(std::move(work.task));
  }
  return cudaSuccess;
}

bool is_capturing(cudaStream_t stream) {
  return capture_of(stream) != nullptr;
}

cudaError_t use_device_unsafely() {
  const cudaError_t error = use_device();
  return error ? error : respect_captures();
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  *stream = new CUstream_st{++last_id, current_device(), priority};
  return use_device();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = is_default(stream) ? 0 : stream->priority;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (Capture* const capture = capture_of(stream)) return refuse(*capture);
  return query(end_of_queue());
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (Capture* const capture = capture_of(stream)) return refuse(*capture);
  use_device();
  return synchronize(event_on("sync", stream), end_of_queue());
}

cudaError_t cudaDeviceSynchronize() {
  auto& [mutex, captures] = forever<OpenCaptures>();
  if (const std::scoped_lock lock(mutex); !captures.empty()) return refuse(**captures.begin());
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (const auto error = use_device()) return error;
  if (Capture* const capture = if_open(event->capture)) {
    if (is_default(stream)) return refuse(*capture, cudaErrorStreamCaptureImplicit);
    stream->capture = event->capture;
  } else if (Capture* const own = capture_of(stream); own && event->time != decltype(event->time){}) {
    return refuse(*own, cudaErrorStreamCaptureIsolation);
  }
  if (is_tracing)
    trace(event_on("wait", stream).set("forDevice", event->device).set("forStream", event->stream));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  if (const auto error = use_device()) return error;
  *event = new CUevent_st{current_device()};
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaPeekAtLastError() == cudaErrorAssert ? cudaErrorAssert : cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (const auto error = use_device()) return error;
  *event = {event->device, id_of(stream), end_of_queue(), std::chrono::steady_clock::now()};
  if (capture_of(stream)) event->capture = stream->capture;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (Capture* const capture = if_open(event->capture)) return refuse(*capture, cudaErrorCapturedEvent);
  return query(event->position);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (Capture* const capture = if_open(event->capture)) return refuse(*capture, cudaErrorCapturedEvent);
  return synchronize(Json().set("kind", "sync").set("device", event->device).set("stream", event->stream),
                     event->position);
}

// The host's time between the two records.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return poll_device();
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  if (const auto error = use_device()) return error;
  return submit(stream, {[=] { function(data); }, cudaGraphNodeTypeHost});
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, mode_of_thread);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (const auto error = use_device()) return error;
  if (is_default(stream)) return fail(cudaErrorStreamCaptureUnsupported);
  if (capture_of(stream)) return fail(cudaErrorIllegalState);
  stream->capture =
      std::make_shared<Capture>(Capture{static_cast<unsigned long long>(++last_id), stream, mode});
  ++counters.captures;
  auto& [mutex, captures] = forever<OpenCaptures>();
  const std::scoped_lock lock(mutex);
  captures.insert(stream->capture.get());
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  Capture* const capture = capture_of(stream);
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->origin != stream) return refuse(*capture, cudaErrorStreamCaptureUnmatched);
  auto& [mutex, captures] = forever<OpenCaptures>();
  const std::scoped_lock lock(mutex);
  captures.erase(capture);
  auto captured = std::move(capture->graph);
  if (capture->is_invalid) return fail(cudaErrorStreamCaptureInvalidated);
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const Capture* const capture = capture_of(stream);
  *status = !capture              ? cudaStreamCaptureStatusNone
            : capture->is_invalid ? cudaStreamCaptureStatusInvalidated
                                  : cudaStreamCaptureStatusActive;
  return use_device();
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* dependency_count) {
  const Capture* const capture = capture_of(stream);
  if (id) *id = capture ? capture->id : 0;
  if (graph) *graph = capture ? capture->graph.get() : nullptr;
  if (dependency_count) *dependency_count = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = &graph->nodes[i];
  return cudaSuccess;
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  *type = node->type;
  return cudaSuccess;
}

cudaError_t cudaGraphMemcpyNodeGetParams(cudaGraphNode_t node, cudaMemcpy3DParms* copy) {
  if (node->type != cudaGraphNodeTypeMemcpy) return fail(cudaErrorInvalidValue);
  *copy = {};
  copy->srcPtr.ptr = const_cast<void*>(node->source);
  copy->dstPtr.ptr = node->target;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st{*graph};
  return use_device();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (const auto error = use_device()) return error;
  ++counters.graph_launches;
  if (is_tracing) trace(event_on("graph", stream).set("nodes", executable->nodes.size()));
  for (const Work& node : executable->nodes) {
    if (node.task) submit(stream, node);
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
