// Random number generators, and the device count that seeding depends on.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>

#include <mutex>

#include "core/exports.h"

namespace fulmen {
namespace {

// The default generators are shared with other threads, whose kernels take the same lock.
template <typename Action>
auto locked(at::Generator generator, const Action& action) {
  const std::scoped_lock lock(generator.mutex());
  return action(generator);
}

}  // namespace

void export_random(Exports& exports) {
  using Generator = const at::Generator&;

  exports.unordered("cudaDeviceCount", [] { return int64_t{at::detail::getCUDAHooks().deviceCount()}; });

  exports.unordered("defaultGenerator",
                    [](at::Device device) { return at::globalContext().defaultGenerator(device); });
  exports.function("newGenerator", [](at::Device device) {
    if (device.is_cpu()) return at::detail::createCPUGenerator();
    return at::globalContext().getAcceleratorHooksInterface(device.type()).getNewGenerator(device.index());
  });

  // Seeds are unsigned, and travel as the signed integer with the same bits.
  exports.function("setSeed", [](Generator generator, int64_t seed) {
    locked(generator, [&](at::Generator& held) { held.set_current_seed(static_cast<uint64_t>(seed)); });
  });
  exports.function("initialSeed", [](Generator generator) {
    return static_cast<int64_t>(locked(generator, [](at::Generator& held) { return held.current_seed(); }));
  });
  exports.function("generatorState", [](Generator generator) {
    return locked(generator, [](at::Generator& held) { return held.get_state(); });
  });
  exports.function("setGeneratorState", [](Generator generator, const at::Tensor& state) {
    locked(generator, [&](at::Generator& held) { held.set_state(state); });
  });

  // On CUDA `set_state` makes cuDNN seed its RNN dropout anew, which draws a number and waits for the GPU.
  exports.function("swapGeneratorStates", [](Generator first, Generator second) {
    at::Generator a = first, b = second;
    TORCH_CHECK(a != b && a.device().type() == b.device().type(), "Expected two generators of one kind.");
    const std::scoped_lock lock(a.mutex(), b.mutex());
    if (a.device().is_cuda()) {
      const at::Generator held = a.graphsafe_get_state();
      a.graphsafe_set_state(b);
      b.graphsafe_set_state(held);
    } else {
      const at::Tensor held = a.get_state();
      a.set_state(b.get_state());
      b.set_state(held);
    }
  });
}

}  // namespace fulmen
