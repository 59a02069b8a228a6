// cuDNN: one engine for every graph, and as much of recurrent layers as libtorch needs to lay their weights
// out.
#include <cudnn.h>

#include <algorithm>
#include <cstring>

#include "gpu.h"

// cuDNN's headers declare these and leave them incomplete.

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  int rows = 0;
  int columns = 0;
};

// The weights are every layer's matrices in order, and then every layer's biases.
struct cudnnRNNStruct {
  int gates, directions, layers, input_size, hidden_size, output_size;
  size_t element_bytes;

  // Here each direction counts as a layer. A layer has an input matrix for each gate, then a recurrent one
  // for each gate, and last a projection, which may be empty and has no bias.
  cudnnTensorStruct matrix(int layer, int index) const {
    if (index < gates) return {hidden_size, layer < directions ? input_size : directions * output_size};
    if (index < 2 * gates) return {hidden_size, output_size};
    return {output_size, output_size == hidden_size ? 0 : hidden_size};
  }

  size_t matrix_offset(int layer, int index) const {
    const int each = 2 * gates + 1;
    size_t elements = 0;
    for (int earlier = 0; earlier < layer * each + index; ++earlier) {
      const auto [rows, columns] = matrix(earlier / each, earlier % each);
      elements += static_cast<size_t>(rows) * columns;
    }
    return elements * element_bytes;
  }

  size_t bias_offset(int layer, int index) const {
    return matrix_offset(layers * directions, 0) + (layer * 2 * gates + index) * element_bytes * hidden_size;
  }
};

using namespace simulator;

namespace {

constexpr cudnnStatus_t kSuccess = CUDNN_STATUS_SUCCESS;

cudnnStatus_t run(std::string_view name, cudnnHandle_t handle) {
  return launch(name, handle->stream) ? CUDNN_STATUS_EXECUTION_FAILED : kSuccess;
}

}  // namespace

size_t cudnnGetVersion() {
  return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion() {
  return CUDART_VERSION;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return use_device() ? CUDNN_STATUS_INTERNAL_ERROR : kSuccess;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return kSuccess;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return kSuccess;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t /*type*/,
                                           cudnnBackendDescriptor_t* descriptor) {
  static char any;
  *descriptor = &any;
  return kSuccess;
}

// A list of descriptors has one, such as the one engine. A number is 0, and any other list is empty.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t /*descriptor*/,
                                       cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                       int64_t wanted, int64_t* count, void* values) {
  const bool has_knobs = name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
  if (count) *count = (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !has_knobs) || type == CUDNN_TYPE_INT64;
  if (type == CUDNN_TYPE_INT64 && wanted > 0) *static_cast<int64_t*>(values) = 0;
  return kSuccess;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t) {
  return run("cudnnBackendExecute", handle);
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* descriptor) {
  *descriptor = new cudnnTensorStruct;
  return kSuccess;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t descriptor) {
  delete descriptor;
  return kSuccess;
}

// libtorch reads only the descriptors that `cudnnGetRNNWeightParams` has filled.
cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t descriptor, int /*wanted*/,
                                         cudnnDataType_t* type, int* dimensions, int* sizes,
                                         int* /*strides*/) {
  *type = CUDNN_DATA_FLOAT;
  *dimensions = 3;
  std::ranges::copy(std::initializer_list<int>{1, descriptor->rows, descriptor->columns}, sizes);
  return kSuccess;
}

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t /*handle*/, size_t* bytes) {
  *bytes = 1024;
  return kSuccess;
}

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t, cudnnHandle_t, float, void* states, size_t,
                                        unsigned long long /*seed*/) {
  if (states) ++counters.dropout_inits;
  return kSuccess;
}

cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* descriptor) {
  *descriptor = new cudnnRNNStruct{};
  return kSuccess;
}

cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t descriptor) {
  delete descriptor;
  return kSuccess;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t rnn, cudnnRNNAlgo_t, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t, cudnnDirectionMode_t direction,
                                       cudnnRNNInputMode_t, cudnnDataType_t type, cudnnDataType_t,
                                       cudnnMathType_t, int32_t input_size, int32_t hidden_size,
                                       int32_t projection_size, int32_t layers, cudnnDropoutDescriptor_t,
                                       uint32_t) {
  *rnn = {
      .gates = cell == CUDNN_LSTM  ? 4
               : cell == CUDNN_GRU ? 3
                                   : 1,
      .directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1,
      .layers = layers,
      .input_size = input_size,
      .hidden_size = hidden_size,
      .output_size = projection_size > 0 ? projection_size : hidden_size,
      .element_bytes = type == CUDNN_DATA_DOUBLE  ? 8U
                       : type == CUDNN_DATA_FLOAT ? 4U
                                                  : 2U,
  };
  return kSuccess;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnn, size_t* bytes) {
  *bytes = rnn->bias_offset(rnn->layers * rnn->directions, 0);
  return kSuccess;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnn, int32_t layer,
                                      size_t /*bytes*/, const void* weights, int32_t index,
                                      cudnnTensorDescriptor_t matrix, void** matrix_address,
                                      cudnnTensorDescriptor_t bias, void** bias_address) {
  char* const start = static_cast<char*>(const_cast<void*>(weights));
  if (matrix) *matrix = rnn->matrix(layer, index);
  if (matrix_address) *matrix_address = start + rnn->matrix_offset(layer, index);
  if (bias) *bias = {rnn->hidden_size, 1};
  if (bias_address) *bias_address = start + rnn->bias_offset(layer, index);
  return kSuccess;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t, size_t* work_bytes, size_t* reserve_bytes) {
  for (size_t* const bytes : {work_bytes, reserve_bytes}) {
    if (bytes) *bytes = 64;
  }
  return kSuccess;
}

// Each of these is defined under cuDNN's name, with only the first of its many arguments.
#define KERNEL(name)                                               \
  cudnnStatus_t simulated_##name(cudnnHandle_t handle) asm(#name); \
  cudnnStatus_t simulated_##name(cudnnHandle_t handle) {           \
    return run(#name, handle);                                     \
  }

KERNEL(cudnnBatchNormalizationForwardInference)
KERNEL(cudnnBatchNormalizationForwardTrainingEx)
KERNEL(cudnnBatchNormalizationBackwardEx)
KERNEL(cudnnRNNForward)
KERNEL(cudnnRNNBackwardData_v8)
KERNEL(cudnnRNNBackwardWeights_v8)

#define NO_WORKSPACE(name, ...)                                                                              \
  cudnnStatus_t name(cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, __VA_ARGS__, size_t* bytes) { \
    *bytes = 0;                                                                                              \
    return kSuccess;                                                                                         \
  }

using Shape = cudnnTensorDescriptor_t;
using Activation = cudnnActivationDescriptor_t;
NO_WORKSPACE(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, Shape, Shape, Shape, Shape, Activation)
NO_WORKSPACE(cudnnGetBatchNormalizationBackwardExWorkspaceSize, Shape, Shape, Shape, Shape, Shape, Shape,
             Activation)
NO_WORKSPACE(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, Activation, Shape)
