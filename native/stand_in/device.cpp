// A device for tests, `privateuseone:0` and `:1`. Its memory is the host's and its kernels are the CPU's, but
// it refuses operands from different devices as CUDA does. Loading this addon registers it, for good.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>
#include <node_api.h>
#include <torch/library.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>
#include <vector>

#include "core/schemas.h"

namespace fulmen {
namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
constexpr c10::DeviceIndex kCount = 2;
// Of both indices together. It is small, so that a test can run out of it.
constexpr size_t kCapacity = size_t{16} << 20;

thread_local c10::DeviceIndex current_index = 0;

// All work is done by the time a call returns, so streams and events have nothing to do.
struct Guard final : c10::impl::NoOpDeviceGuardImpl<kType> {
  c10::DeviceIndex deviceCount() const noexcept override { return kCount; }
  c10::Device getDevice() const override { return {kType, current_index}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current_index = device.index(); }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK_INDEX(device.index() < kCount, "There is no ", device, ".");
    if (device.has_index()) uncheckedSetDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
};

struct HostAllocator : c10::Allocator {
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

std::atomic<size_t> bytes_in_use = 0;

struct DeviceAllocator final : HostAllocator {
  struct Block {
    void* data;
    size_t size;
  };

  c10::DataPtr allocate(size_t size) override {
    TORCH_CHECK_WITH(OutOfMemoryError, size <= kCapacity - bytes_in_use, "The device is out of memory.");
    auto* block = new Block{.data = c10::alloc_cpu(size), .size = size};
    bytes_in_use += size;
    return {block->data, block, release, {kType, current_index}};
  }
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    bytes_in_use -= block->size;
    c10::free_cpu(block->data);
  }
} device_allocator;

std::mutex pinned_mutex;
std::unordered_set<const void*> pinned;

struct PinnedAllocator final : HostAllocator {
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size);
    const std::scoped_lock lock(pinned_mutex);
    if (data != nullptr) pinned.insert(data);
    return {data, data, release, c10::kCPU};
  }
  static void release(void* data) {
    const std::scoped_lock lock(pinned_mutex);
    pinned.erase(data);
    c10::free_cpu(data);
  }
} pinned_allocator;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  bool isPinnedPtr(const void* data) const override {
    const std::scoped_lock lock(pinned_mutex);
    return pinned.contains(data);
  }
};

at::Tensor empty(at::IntArrayRef size, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                 std::optional<at::Device> device, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &device_allocator, kKeys, c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, std::optional<at::ScalarType> dtype,
                         std::optional<at::Layout>, std::optional<at::Device> device, std::optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, &device_allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef size,
                         std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(self.device());
  return at::native::resize_(self, size, format);
}

// A CPU tensor over the same memory. One with no elements is new, so that a kernel may resize it.
at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  if (tensor.numel() == 0) return at::detail::empty_cpu(tensor.sizes(), tensor.scalar_type());
  // A collective may outlast the call, so the view holds on to the memory.
  const auto hold = [storage = tensor.storage()](void* /*data*/) {};
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), hold, tensor.scalar_type());
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool /*non_blocking*/) {
  on_host(target).copy_(on_host(source));
  return target;
}

// Lets `data` be swapped between the host and the device, as libtorch allows for CUDA.
bool can_swap(const at::Tensor& self, const at::Tensor& other) {
  return self.layout() == other.layout() && self.is_meta() == other.is_meta();
}

// One call of a CPU kernel on the device's tensors.
class HostCall {
 public:
  explicit HostCall(const c10::FunctionSchema& schema) : schema_(schema) {}

  c10::IValue lower(const c10::Argument& parameter, const c10::IValue& value) {
    if (value.isDevice()) {
      meet(value.toDevice());
      return c10::Device(c10::kCPU);
    }
    if (value.isTensor()) {
      const at::Tensor& tensor = value.toTensor();
      return lower(tensor, tensor.defined() && tensor.dim() == 0 && !is_written(parameter));
    }
    if (!value.isList()) return value;
    const c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      const c10::IValue& item = list.get(i);
      list.set(
          i, item.isTensor() ? lower(item.toTensor(), value.isOptionalTensorList()) : lower(parameter, item));
    }
    return list;
  }

  void resize_outputs() const {
    for (const auto& [own, host] : operands_) {
      if (own.sizes() != host.sizes()) copy_from(host, resize(own, host.sizes(), std::nullopt), false);
    }
  }

  c10::IValue lift(const c10::IValue& value) const {
    if (value.isTensor()) return lift(value.toTensor());
    if (!value.isTensorList()) return value;
    std::vector<at::Tensor> tensors = value.toTensorVector();
    for (at::Tensor& tensor : tensors) tensor = lift(tensor);
    return tensors;
  }

 private:
  void meet(c10::Device device) {
    TORCH_CHECK(device_.value_or(device) == device, "Expected all tensors to be on the same device, but ",
                schema_.name(), " found ", device_.value_or(device), " and ", device, ".");
    device_ = device;
  }

  // As on CUDA, indices and single numbers that are only read may stay on the CPU.
  at::Tensor lower(const at::Tensor& tensor, bool may_be_on_cpu) {
    if (!tensor.defined() || (may_be_on_cpu && tensor.is_cpu())) return tensor;
    meet(tensor.device());
    return operands_.emplace_back(tensor, on_host(tensor)).second;
  }

  at::Tensor lift(const at::Tensor& result) const {
    if (!result.defined()) return result;
    for (const auto& [own, host] : operands_) {
      if (host.is_same(result)) return own;
    }
    return copy_from(result, empty(result.sizes(), result.scalar_type(), {}, device_, {}, {}), false);
  }

  const c10::FunctionSchema& schema_;
  std::optional<c10::Device> device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> operands_;
};

void run_on_host(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  HostCall call(schema);
  const size_t first = stack->size() - schema.arguments().size();
  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = call.lower(schema.arguments()[i - first], (*stack)[i]);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  call.resize_outputs();
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = call.lift((*stack)[i]);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy_from);
  library.impl("_has_compatible_shallow_copy_type", can_swap);
  // These only describe memory, wherever it is.
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("unfold", at::native::unfold);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("set_.source_Tensor", at::native::set_tensor_);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
}

// Gloo then carries the device's tensors. libtorch warns that these replace its own, which need a back end.
TORCH_LIBRARY_IMPL(c10d, PrivateUse1, library) {
  for (const char* name : {"allreduce_", "broadcast_", "reduce_", "allgather_", "_allgather_base_", "gather_",
                           "scatter_", "reduce_scatter_", "_reduce_scatter_base_", "alltoall_base_"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_host>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<run_on_host>());
}

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace fulmen

NAPI_MODULE_INIT() {
  static_cast<void>(env);
  if (!at::isPrivateUse1HooksRegistered()) {
    c10::register_privateuse1_backend("privateuseone");
    c10::SetAllocator(fulmen::kType, &fulmen::device_allocator);
    at::RegisterPrivateUse1HooksInterface(new fulmen::Hooks());
  }
  return exports;
}
