// A tensor's lifetime, its properties, and its elements as bytes.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "capture/calls.h"
#include "capture/lazy_mode.h"
#include "capture/recorder.h"
#include "core/exports.h"

namespace fulmen {
namespace {

using Tensor = const at::Tensor&;

constexpr size_t kBytesWorthThreads = size_t{1} << 20;

void check_length(Bytes bytes, at::IntArrayRef shape, at::ScalarType dtype) {
  uint64_t needed = 0;
  const bool overflow = c10::safe_multiplies_u64(shape, &needed) ||
                        c10::mul_overflows(needed, c10::elementSize(dtype), &needed);
  TORCH_CHECK_INDEX(!overflow && needed == bytes.size(), "A ", dtype, " tensor of shape ", shape,
                    " does not fit the ", bytes.size(), " bytes given.");
}

// Kernels assume aligned elements, which a Buffer need not have, so bytes come in by a plain copy.
void copy_in(Tensor target, Bytes bytes) {
  std::ranges::copy(bytes, static_cast<uint8_t*>(target.mutable_data_ptr()));
}

at::Tensor from_bytes(Bytes bytes, at::ScalarType dtype, at::IntArrayRef shape) {
  check_length(bytes, shape, dtype);
  at::Tensor tensor = at::empty(shape, dtype);
  copy_in(tensor, bytes);
  return tensor;
}

// The rows of `source` at the int32 `indices`. It is undefined unless they can be copied as plain bytes. For
// a small batch, `index_select` spends most of its time on setting out.
at::Tensor copy_rows(Tensor source, Bytes indices) {
  if (!capture::is_plain(source) || !source.is_cpu() || source.dim() == 0 || source.numel() == 0 ||
      !source.is_contiguous() || source.requires_grad() || capture::is_lazy(source)) {
    return {};
  }
  const size_t count = indices.size() / sizeof(int32_t), row_bytes = source.nbytes() / source.size(0);
  if (count * row_bytes > kBytesWorthThreads) return {};
  const auto row = [&](size_t position) {
    int32_t index = 0;
    std::memcpy(&index, &indices[position * sizeof index], sizeof index);
    TORCH_CHECK_INDEX(index >= 0 && index < source.size(0), "Index ", index, " is out of range for ",
                      source.size(0), " rows.");
    return static_cast<const char*>(source.const_data_ptr()) + (index * row_bytes);
  };
  // Shuffled rows are seldom in the cache, and this way they are all fetched at once.
  for (size_t i = 0; i < count; ++i) __builtin_prefetch(row(i));

  at::DimVector sizes(source.sizes());
  sizes[0] = static_cast<int64_t>(count);
  at::Tensor rows = at::detail::empty_cpu(sizes, source.scalar_type());
  auto* to = static_cast<char*>(rows.mutable_data_ptr());
  for (size_t i = 0; i < count; ++i) std::memcpy(to + (i * row_bytes), row(i), row_bytes);
  return rows;
}

// The stride of a dimension of one element is never used.
bool laid_out_alike(Tensor tensor, Tensor other) {
  if (other.layout() != at::kStrided || other.dtype() != tensor.dtype() ||
      other.device() != tensor.device() || other.sizes() != tensor.sizes()) {
    return false;
  }
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) != 1 && tensor.stride(dim) != other.stride(dim)) return false;
  }
  return true;
}

// The dtype's code and the shape, as in "6[2, 3]", for the error that a later use of the tensor gives.
std::string outline(Tensor tensor) {
  if (!tensor.defined() || tensor.is_nested()) return "";
  std::string text = std::to_string(static_cast<int>(tensor.scalar_type())) + '[';
  for (const int64_t size : tensor.sizes()) text += (text.back() == '[' ? "" : ", ") + std::to_string(size);
  return text + ']';
}

// libtorch builds the name in a stream, and an optimizer asks for that of each parameter in each step.
std::string name_of(at::Device device) {
  static thread_local std::unordered_map<at::Device, std::string> names;
  std::string& name = names[device];
  if (name.empty()) name = device.str();
  return name;
}

void export_lifetime(Exports& exports) {
  exports.unordered("release", [](Handle handle, Napi::Env env) {
    return outline(Instance::of(env).tensors.release(handle));
  });
  exports.unordered("holdWeakly", [](Handle handle, Napi::Object owner) {
    Instance::of(owner.Env()).tensors.hold_weakly(handle, owner);
  });
  exports.unordered("ownerOf", [](Handle handle, Napi::Env env) {
    napi_value owner = Instance::of(env).tensors.owner_of(handle);
    return owner == nullptr ? env.Undefined() : Napi::Value(env, owner);
  });
  exports.unordered("liveTensors",
                    [](Napi::Env env) { return static_cast<int64_t>(Instance::of(env).tensors.size()); });
}

void export_properties(Exports& exports) {
  exports.unordered("shape", [](Tensor tensor) { return tensor.sizes().vec(); });
  exports.unordered("strides", [](Tensor tensor) { return tensor.strides().vec(); });
  exports.unordered("size", [](Tensor tensor, int64_t dim) { return tensor.size(dim); });
  exports.unordered("stride", [](Tensor tensor, int64_t dim) { return tensor.stride(dim); });
  exports.unordered("dim", [](Tensor tensor) { return tensor.dim(); });
  exports.unordered("numel", [](Tensor tensor) { return tensor.numel(); });
  exports.unordered("dtype", [](Tensor tensor) { return tensor.scalar_type(); });
  exports.unordered("device", [](Tensor tensor) { return name_of(tensor.device()); });
  exports.unordered("layout", [](Tensor tensor) { return tensor.layout(); });
  exports.unordered("storageOffset", [](Handle handle, Napi::Env env) {
    return capture::made(Instance::of(env), handle, "storageOffset").storage_offset();
  });
  exports.unordered("isContiguous",
                    [](Tensor tensor, at::MemoryFormat format) { return tensor.is_contiguous(format); });
  exports.unordered("isLaidOutLike",
                    [](Tensor other, Tensor tensor) { return laid_out_alike(tensor, other); });
  exports.unordered("storageId", [](Handle handle, Napi::Env env) {
    const at::Tensor tensor = capture::made(Instance::of(env), handle, "storageId");
    return static_cast<int64_t>(reinterpret_cast<intptr_t>(tensor.storage().unsafeGetStorageImpl()));
  });
  exports.function("storageBytes", [](Tensor tensor) {
    return at::empty({0}, at::dtype(at::kByte).device(tensor.device())).set_(tensor.storage());
  });
}

void export_elements(Exports& exports) {
  exports.unordered("item", [](Handle handle, Napi::Env env) {
    return capture::computed(Instance::of(env), handle, "item").item();
  });
  // The bytes are read last: reading the other arguments can run JavaScript, which could detach them.
  exports.unordered("fromBytes", [](at::ScalarType dtype, const std::vector<int64_t>& shape, Bytes bytes) {
    return from_bytes(bytes, dtype, shape);
  });
  exports.function("copyRows", [](Tensor source, Bytes indices) { return copy_rows(source, indices); });
  exports.function("writeBytes", [](Tensor tensor, Bytes bytes) {
    const at::Tensor target = tensor.detach();
    check_length(bytes, target.sizes(), target.scalar_type());
    if (target.is_cpu() && target.is_contiguous() && !target.is_conj() && !target.is_neg() &&
        !capture::is_lazy(target)) {
      target.unsafeGetTensorImpl()->bump_version();
      copy_in(target, bytes);
    } else {
      target.copy_(from_bytes(bytes, target.scalar_type(), target.sizes()));
    }
  });
  // One copy does the gathering, the conversion to `dtype` and the transfer from the device.
  exports.unordered("readBytes", [](Handle handle, at::ScalarType dtype, Napi::Value destination) {
    const at::Tensor tensor = capture::computed(Instance::of(destination.Env()), handle, "readBytes");
    const auto bytes = read<Bytes>(destination);
    check_length(bytes, tensor.sizes(), dtype);
    TORCH_CHECK(reinterpret_cast<uintptr_t>(bytes.data()) % c10::elementSize(dtype) == 0,
                "The destination is not aligned for ", dtype, ".");
    if (!bytes.empty()) at::from_blob(bytes.data(), tensor.sizes(), dtype).copy_(tensor.detach());
  });
}

}  // namespace

void export_tensors(Exports& exports) {
  export_lifetime(exports);
  export_properties(exports);
  export_elements(exports);
}

}  // namespace fulmen
