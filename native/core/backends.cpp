// The switches of libtorch's back ends, which hold for the whole process. They live in the CPU library, so
// they can be set whether or not CUDA is loaded.
#include <ATen/Context.h>

#include "core/exports.h"
#include "core/safe_release.h"
#include "core/stream.h"

namespace fulmen {

void export_backends(Exports& exports) {
  using at::globalContext;

  exports.unordered("cudnnEnabled", [] { return globalContext().userEnabledCuDNN(); });
  exports.function("setCudnnEnabled", [](bool on) { globalContext().setUserEnabledCuDNN(on); });
  exports.unordered("isDeterministic", [] { return globalContext().deterministicAlgorithms(); });
  exports.unordered("isDeterministicWarnOnly",
                    [] { return globalContext().deterministicAlgorithmsWarnOnly(); });
  exports.function("setDeterministic", [](bool on, bool warn_only) {
    globalContext().setDeterministicAlgorithms(on, warn_only);
  });
  exports.unordered("cudnnBenchmark", [] { return globalContext().benchmarkCuDNN(); });
  exports.function("setCudnnBenchmark", [](bool on) { globalContext().setBenchmarkCuDNN(on); });
  exports.unordered("cudnnDeterministic", [] { return globalContext().deterministicCuDNN(); });
  exports.function("setCudnnDeterministic", [](bool on) { globalContext().setDeterministicCuDNN(on); });
  exports.unordered("cudnnAllowTf32", [] { return globalContext().allowTF32CuDNN(); });
  exports.function("setCudnnAllowTf32", [](bool on) { globalContext().setAllowTF32CuDNN(on); });
  exports.unordered("matmulAllowTf32", [] { return globalContext().allowTF32CuBLAS(); });
  exports.function("setMatmulAllowTf32", [](bool on) { globalContext().setAllowTF32CuBLAS(on); });

  exports.unordered("float32MatmulPrecision",
                    [] { return static_cast<int64_t>(globalContext().float32MatmulPrecision()); });
  exports.function("setFloat32MatmulPrecision",
                   [](const std::string& name) { globalContext().setFloat32MatmulPrecision(name); });

  exports.function("recordStream",
                   [](const at::Tensor& tensor, c10::Stream stream) { record_stream(tensor, stream); });
}

}  // namespace fulmen
