// Streams, and the events that order and time the work on them.
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <memory>

#include "core/exports.h"
#include "core/stream.h"
#include "cuda/gpu.h"

namespace fulmen {

using Event = std::shared_ptr<c10::Event>;

template <>
struct Convert<Event> : ConvertOpaque<Event, 0xc41d8e6a02b7f935> {};

namespace {

// An event's destructor returns to the current GPU in a way that makes a context there. A guard does not.
void destroy(c10::Event* event) {
  c10::cuda::OptionalCUDAGuard guard;
  try {
    if (event->device_index() >= 0) guard.set_index(event->device_index());
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // CUDA has failed for good, and a finalizer must not throw.
  }
  delete event;
}

}  // namespace

void export_streams(Exports& exports) {
  using c10::Stream;
  using c10::cuda::CUDAStream;

  exports.function("newStream", [](Gpu gpu, bool high_priority) {
    return c10::cuda::getStreamFromPool(high_priority, gpu.index).unwrap();
  });
  exports.function("defaultStream",
                   [](Gpu gpu) { return c10::cuda::getDefaultCUDAStream(gpu.index).unwrap(); });
  exports.function("currentStream",
                   [](Gpu gpu) { return c10::cuda::getCurrentCUDAStream(gpu.index).unwrap(); });
  exports.function("setStream", [](Stream stream) { c10::cuda::setCurrentCUDAStream(CUDAStream(stream)); });
  exports.function("streamId", [](Stream stream) { return stream.id(); });
  exports.function("queryStream", [](Stream stream) { return stream.query(); });
  exports.function("synchronizeStream", [](Stream stream) { stream.synchronize(); });

  // An event takes nothing from CUDA until it is recorded.
  exports.function("newEvent", [](bool timing) {
    const auto flag = timing ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT;
    return Event(new c10::Event(c10::kCUDA, flag), destroy);
  });
  exports.function("recordEvent", [](const Event& event, Stream stream) { event->record(stream); });
  exports.function("waitEvent", [](const Event& event, Stream stream) { event->block(stream); });
  exports.function("queryEvent", [](const Event& event) { return event->query(); });
  exports.function("synchronizeEvent", [](const Event& event) { event->synchronize(); });
  exports.function("elapsedTime",
                   [](const Event& start, const Event& end) { return start->elapsedTime(*end); });
}

}  // namespace fulmen
