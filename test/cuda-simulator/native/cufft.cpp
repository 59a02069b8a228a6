// cuFFT: a plan needs no workspace, and a transform is one launch.
#include <cufftXt.h>

#include "gpu.h"

cufftResult cufftXtMakePlanMany(cufftHandle, int, long long*, long long*, long long, long long, cudaDataType,
                                long long*, long long, long long, cudaDataType, long long,
                                size_t* workspace_bytes, cudaDataType) {
  *workspace_bytes = 0;
  return CUFFT_SUCCESS;
}

cufftResult cufftXtExec(cufftHandle /*plan*/, void* /*input*/, void* /*output*/, int /*direction*/) {
  return simulator::launch("cufftXtExec", nullptr) ? CUFFT_EXEC_FAILED : CUFFT_SUCCESS;
}
