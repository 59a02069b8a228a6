// cuBLAS: each matrix product is one launch.
#include "gpu.h"

using namespace simulator;

// cuBLAS's headers are slow to compile, and the few arguments that matter here come first or have plain
// types.
extern "C" {

struct Blas {
  cudaStream_t stream = nullptr;
};

int cublasCreate_v2(Blas** handle) {
  *handle = new Blas;
  return use_device();
}

int cublasSetStream_v2(Blas* handle, cudaStream_t stream) {
  handle->stream = stream;
  return 0;
}

#define PRODUCT(name)                                            \
  int name(Blas* handle) {                                       \
    return launch(#name, handle->stream) ? kExecutionFailed : 0; \
  }

constexpr int kExecutionFailed = 13;

PRODUCT(cublasSgemm_v2)
PRODUCT(cublasDgemm_v2)
PRODUCT(cublasSgemv_v2)
PRODUCT(cublasDgemv_v2)
PRODUCT(cublasSgemmEx)
PRODUCT(cublasGemmEx)
PRODUCT(cublasSgemmStridedBatched)
PRODUCT(cublasDgemmStridedBatched)
PRODUCT(cublasGemmStridedBatchedEx)

using Any = const void*;

// The caller has zeroed the result, which then stands for an algorithm that needs no workspace.
int cublasLtMatmulAlgoGetHeuristic(Any, Any, Any, Any, Any, Any, Any, int /*wanted*/, Any /*results*/,
                                   int* found) {
  *found = 1;
  return 0;
}

int cublasLtMatmul(Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, Any, size_t,
                   cudaStream_t stream) {
  return launch("cublasLtMatmul", stream) ? kExecutionFailed : 0;
}
}
