#include "capture/lazy_mode.h"

#include <ATen/ScalarOps.h>
#include <ATen/SequenceNumber.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <map>
#include <memory>
#include <unordered_map>

#include "capture/description.h"
#include "capture/recorder.h"
#include "capture/trace.h"
#include "core/collector.h"
#include "core/exports.h"

namespace fulmen::capture {
namespace {

using Role = Traits::Role;

// A float that a failed program was to compute reads as NaN.
constexpr uint8_t kLostByte = 0xFF;

// The same number as a tensor's `storageId`.
int64_t id_of(const c10::StorageImpl* storage) {
  return reinterpret_cast<intptr_t>(storage);
}

bool is_view(const c10::FunctionSchema& schema) {
  return !schema.is_mutable() && !schema.returns().empty() && schema.returns()[0].alias_info() != nullptr;
}

// Whether the call hands elements to the host, as numbers or by a copy into memory that is not libtorch's.
bool is_read(const c10::FunctionSchema& schema, const Stack& arguments) {
  if (schema.name() == "aten::copy_") {
    const at::Tensor& target = arguments[0].toTensor();
    return target.has_storage() && target.storage().allocator() == nullptr && !is_lazy(target);
  }
  const auto is_number = [](const c10::Argument& result) {
    return result.type()->isSubtypeOf(*c10::NumberType::get()) || result.type() == c10::BoolType::get();
  };
  return !schema.returns().empty() && std::ranges::all_of(schema.returns(), is_number);
}

// JavaScript's whole numbers arrive as integers. Among floating tensors they mean the same as floats, and a
// learning rate that passes through 0 or 1 must not need another program.
void treat_integers_as_floats(const Traits& traits, Stack& arguments) {
  bool is_floating = true;
  for_each_tensor(arguments, [&](const auto& tensor) {
    is_floating &= is_wrapped(tensor) || tensor.is_floating_point();
  });
  if (!is_floating) return;
  const auto as_float = [](const c10::IValue& number) {
    return number.isInt() ? c10::IValue(static_cast<double>(number.toInt())) : number;
  };
  for (const int position : traits.numbers) {
    c10::IValue& given = arguments[position];
    if (!given.isList()) {
      given = as_float(given);
      continue;
    }
    c10::impl::GenericList floats(given.toList().elementType());
    for (const c10::IValue& item : given.toListRef()) floats.push_back(as_float(item));
    given = floats;
  }
  arguments = map_tensors(arguments, [](const at::Tensor& tensor) {
    const bool is_integer = is_wrapped(tensor) && tensor.scalar_type() == at::kLong;
    return is_integer ? at::native::wrapped_scalar_tensor(tensor.item<double>()) : tensor;
  });
}

// What JavaScript does for the mode. `lib/xla/lazy-mode.ts` describes each.
struct Handlers {
  Callback on_new_operation;
  Callback on_host_access;
};

class LazyMode final : Observer {
 public:
  static thread_local LazyMode* current;

  explicit LazyMode(Handlers handlers) : handlers_(std::make_unique<Handlers>(std::move(handlers))) {
    TORCH_CHECK(current == nullptr, "Another run on this thread is using XLA's devices.");
    observation_.emplace(static_cast<Observer&>(*this));
    current = this;
  }
  ~LazyMode() {
    if (current == this) current = nullptr;
  }
  LazyMode(const LazyMode&) = delete;
  LazyMode& operator=(const LazyMode&) = delete;

  // Brings back all that is still in use, and makes it ordinary again. What cannot be had is lost.
  void close() {
    std::vector<c10::Storage> storages;
    for (const auto& [address, resident] : residents_) {
      if (auto storage = resident.storage.lock()) storages.emplace_back(std::move(storage));
    }
    const auto leave = c10::make_scope_exit([&] {
      for (const c10::Storage& storage : storages) provide_memory(storage);
      residents_.clear();
      observation_.reset();
      handlers_.reset();
      if (current == this) current = nullptr;
    });
    for (const c10::Storage& storage : storages) bring_back(storage, false);
  }

  void set_recording(bool is_recording) {
    is_recording_ = is_recording;
    forward_calls_.clear();
  }

  bool holds(const at::Tensor& tensor) const {
    return tensor.has_storage() && residents_.contains(tensor.storage().unsafeGetStorageImpl());
  }

  // From now on, a step's operators on `tensor` and its views are for the devices.
  void adopt(const at::Tensor& tensor) {
    TORCH_CHECK(handlers_, "XLA's devices have been closed.");
    if (is_plain(tensor) && tensor.is_cpu()) resident_of(tensor.storage());
  }

  // Makes the memory of `storage` current. The devices' copies end if the host is about to write to it.
  void bring_back(const c10::Storage& storage, bool writes) {
    const auto found = residents_.find(storage.unsafeGetStorageImpl());
    if (found == residents_.end()) return;
    if (found->second.place == Place::kHost || (found->second.place == Place::kBoth && !writes)) return;

    const Callback on_host_access = handlers_->on_host_access;
    const Napi::Env env = on_host_access.env();
    const Napi::HandleScope scope(env);
    const auto newer = read<std::optional<Bytes>>(
        on_host_access.call({write(env, id_of(found->first)), write(env, writes)}));
    provide_memory(storage);
    if (newer) {
      TORCH_CHECK(newer->size() == storage.nbytes(), "A device's copy has another size than its storage.");
      std::ranges::copy(*newer, static_cast<uint8_t*>(storage.mutable_data()));
    }
    resident_of(storage).place = writes ? Place::kHost : Place::kBoth;
  }

  // Ends the trace, and gives it unless it is empty.
  std::shared_ptr<Trace> cut() { return std::exchange(trace_, nullptr); }

  // The host's memory of a storage that a trace reads.
  c10::Storage host_copy(int64_t id) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is only looked up.
    const auto found = residents_.find(reinterpret_cast<const c10::StorageImpl*>(id));
    c10::Storage storage(found == residents_.end() ? nullptr : found->second.storage.lock());
    TORCH_CHECK(storage && (storage.data() != nullptr || storage.nbytes() == 0),
                "This tensor has no elements, because the program that was to compute it failed.");
    return storage;
  }

  // The storages that have been freed since the last call. Only now can their addresses be used again.
  std::vector<int64_t> take_freed() {
    std::vector<int64_t> freed;
    std::erase_if(residents_, [&](const auto& entry) {
      const bool is_freed = entry.second.storage.expired();
      if (is_freed) freed.push_back(id_of(entry.first));
      return is_freed;
    });
    return freed;
  }

 private:
  // Where a storage's current elements are, or will be once the traces have run.
  enum class Place { kHost, kBoth, kDevices };

  struct Resident {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    Place place = Place::kHost;
  };

  Resident& resident_of(const c10::Storage& storage) {
    return residents_.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl()).first->second;
  }

  static void provide_memory(const c10::Storage& storage) {
    if (storage.data() != nullptr || storage.nbytes() == 0) return;
    storage.set_data_ptr_noswap(c10::GetCPUAllocator()->allocate(storage.nbytes()));
    std::fill_n(static_cast<uint8_t*>(storage.mutable_data()), storage.nbytes(), kLostByte);
  }

  void observe(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
               Stack& stack) override {
    bool involves_devices = false;
    for_each_tensor(stack, [&](const at::Tensor& tensor) { involves_devices |= holds(tensor); });
    const c10::FunctionSchema& schema = op.schema();
    const bool reshapes = traits.role == Role::kReshapes;
    // A new size may need new memory, to which the elements are copied.
    const bool resizes = reshapes && schema.name().starts_with("aten::resize");
    if (!involves_devices || is_view(schema) || traits.role == Role::kDescribes || (reshapes && !resizes))
      return run_operator(op, traits, keys, stack);

    if (is_recording_ && !resizes && !is_read(schema, stack)) return record(op, traits, keys, stack);
    for (const at::Tensor& tensor : written_by(op, stack)) {
      if (tensor.has_storage()) bring_back(tensor.storage(), true);
    }
    for_each_tensor(stack, [&](const at::Tensor& tensor) {
      if (tensor.has_storage() && (!traits.ignores_elements || schema.is_mutable()))
        bring_back(tensor.storage(), false);
    });
    run_operator(op, traits, keys, stack);
  }

  void record(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys, Stack& stack) {
    const std::vector<at::Tensor> written = written_by(op, stack);
    for (const at::Tensor& tensor : written) adopt(tensor);
    // What stays on the host may change before the trace runs, so the devices get a copy.
    stack = map_tensors(stack, [&](const at::Tensor& tensor) {
      if (!is_plain(tensor) || !tensor.is_cpu()) refuse(op, "gets a tensor that is not a plain, dense one");
      if (holds(tensor) || is_wrapped(tensor)) return tensor;
      at::Tensor copy = tensor.clone();
      adopt(copy);
      return copy;
    });
    treat_integers_as_floats(traits, stack);

    const Operation* operation = &operation_of(op, traits, keys, stack);
    if (operation->outcome.is_view) return run_operator(op, traits, keys, stack);
    if (!operation->outcome.resized.empty()) {
      resize_outputs(operation->outcome, stack);
      operation = &operation_of(op, traits, keys, stack);
    }
    // An operator's autograd node, if it has one, is the last that was made before it got here.
    if (const uint64_t nodes = at::sequence_number::peek(); nodes > 0 && !torch::autograd::get_current_node())
      forward_calls_.try_emplace(nodes - 1, operation);

    for_each_tensor(stack, [&](const at::Tensor& tensor) {
      if (is_wrapped(tensor)) return;
      Place& place = resident_of(tensor.storage()).place;
      place = std::max(place, Place::kBoth);
    });
    if (!trace_) trace_ = std::make_shared<Trace>();
    trace_->add(op, traits, *operation, stack);
    const auto leave_host = [&](const at::Tensor& tensor) {
      resident_of(tensor.storage()).place = Place::kDevices;
    };
    std::ranges::for_each(written, leave_host);
    for_each_tensor(stack, leave_host);
  }

  void resize_outputs(const Outcome& outcome, const Stack& arguments) {
    std::vector<at::Tensor> operands;
    for_each_tensor(arguments, [&](const at::Tensor& tensor) { operands.push_back(tensor); });
    for (const auto& [geometry, bytes, operand] : outcome.resized) {
      const at::Tensor& output = operands[operand];
      bring_back(output.storage(), true);
      output.resize_(geometry.sizes).as_strided_(geometry.sizes, geometry.strides);
    }
  }

  const Operation& operation_of(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
                                const Stack& arguments) {
    std::string signature = signature_of(op, traits, arguments);
    if (const auto found = operations_.find(signature); found != operations_.end()) return found->second;
    if (traits.depends_on_elements && !shape_is_known(op, arguments))
      refuse(op, "gives a result whose shape depends on the values in a tensor");
    Outcome outcome(op, keys, arguments);
    if (!outcome.is_dense) refuse(op, "makes a tensor that is not a plain, dense one");
    const bool needs_rule = !outcome.is_view && traits.role != Role::kAllocates;
    Operation operation{static_cast<int>(operations_.size()), needs_rule ? announce(op, "") : "",
                        std::move(outcome)};
    return operations_.emplace(std::move(signature), std::move(operation)).first->second;
  }

  // Gives the name and the user's line of the call. JavaScript throws if there is an `obstacle`, or no rule.
  std::string announce(const c10::OperatorHandle& op, const std::string& obstacle) const {
    std::string forward;
    if (const auto node = torch::autograd::get_current_node()) {
      const auto found = forward_calls_.lower_bound(node->sequence_nr());
      forward = found == forward_calls_.end() ? node->name() : found->second->call;
    }
    return invoke<std::string>(handlers_->on_new_operation, op.schema().name(), obstacle, forward);
  }

  [[noreturn]] void refuse(const c10::OperatorHandle& op, const std::string& obstacle) const {
    TORCH_CHECK(false, announce(op, obstacle), " ", obstacle, ".");
  }

  std::unique_ptr<Handlers> handlers_;  // Until it is closed.
  std::optional<Observation> observation_;
  std::unordered_map<const c10::StorageImpl*, Resident> residents_;
  std::unordered_map<std::string, Operation> operations_;  // By signature.
  std::map<uint64_t, const Operation*> forward_calls_;  // Of this step, by the number of their autograd node.
  std::shared_ptr<Trace> trace_;
  bool is_recording_ = false;
};

thread_local LazyMode* LazyMode::current = nullptr;

// A trace as JavaScript holds it. Its operations belong to the mode.
struct HeldTrace {
  const Trace& get() const {
    TORCH_CHECK(trace, "This trace has been released.");
    return *trace;
  }

  std::shared_ptr<LazyMode> mode;
  std::shared_ptr<Trace> trace;
};

at::Scalar number_at(const Trace& trace, Napi::Object source) {
  const auto field = [&](const char* name) { return read<std::optional<int64_t>>(source.Get(name)); };
  if (const auto buffer = field("buffer")) return trace.number(*buffer);
  return trace.argument(field("call").value_or(-1), field("position").value_or(-1), field("item"));
}

}  // namespace

bool is_lazy(const at::Tensor& tensor) {
  return LazyMode::current != nullptr && LazyMode::current->holds(tensor);
}

void bring_back(const at::Tensor& tensor, bool writes) {
  if (is_lazy(tensor)) LazyMode::current->bring_back(tensor.storage(), writes);
}

}  // namespace fulmen::capture

namespace fulmen {

using ModePointer = std::shared_ptr<capture::LazyMode>;
using TracePointer = std::shared_ptr<capture::HeldTrace>;

template <>
struct Convert<ModePointer> : ConvertOpaque<ModePointer, 0x3e8a5c71d94b06f2> {};
template <>
struct Convert<TracePointer> : ConvertOpaque<TracePointer, 0xa47d19c2e65f8b30> {};

void export_lazy_mode(Exports& exports) {
  using Mode = const ModePointer&;
  using Trace = const TracePointer&;
  using Tensor = const at::Tensor&;

  exports.function("openLazyMode", [](const Callback& on_new_operation, const Callback& on_host_access) {
    return std::make_shared<capture::LazyMode>(capture::Handlers{on_new_operation, on_host_access});
  });
  exports.function("closeLazyMode", [](Mode mode) { mode->close(); });
  exports.function("setRecording", [](Mode mode, bool is_recording) { mode->set_recording(is_recording); });
  exports.function("isLazy", [](Tensor tensor) { return capture::is_lazy(tensor); });
  exports.function("makeLazy", [](Mode mode, Tensor tensor) { mode->adopt(tensor); });
  exports.function("bringBack", [](Tensor tensor) { capture::bring_back(tensor); });
  exports.function("hostCopy", [](Mode mode, int64_t id, Napi::Env env) -> Napi::Value {
    const c10::Storage storage = mode->host_copy(id);
    return Napi::Buffer<uint8_t>::Copy(env, static_cast<const uint8_t*>(storage.data()), storage.nbytes());
  });
  exports.function("takeFreed", [](Mode mode) { return mode->take_freed(); });
  exports.function("collectYoung", [](Napi::Env env) { collect_young(env); });

  exports.function("cutTrace", [](Mode mode) -> std::optional<TracePointer> {
    auto trace = mode->cut();
    if (!trace) return std::nullopt;
    return std::make_shared<capture::HeldTrace>(capture::HeldTrace{mode, std::move(trace)});
  });
  exports.function("releaseTrace", [](Trace trace) { *trace = {}; });
  exports.function("traceKey", [](Trace trace) { return trace->get().key(); });
  exports.function("describeTrace", [](Trace trace, Napi::Env env) {
    return capture::describe(env, trace->get().program(), trace->get().calls());
  });
  exports.function("traceStorages", [](Trace trace) {
    std::vector<int64_t> ids(trace->get().program().buffers.size());
    for (size_t buffer = 0; buffer < ids.size(); ++buffer)
      ids[buffer] = capture::id_of(trace->get().storage_of(buffer));
    return ids;
  });
  exports.function("traceSeeds", [](Trace trace, Napi::Env env) -> Napi::Value {
    const std::vector<uint64_t>& seeds = trace->get().seeds();
    return Napi::Buffer<uint64_t>::Copy(env, seeds.data(), seeds.size());
  });
  exports.function("traceNumbers", [](Trace trace, const std::vector<Napi::Object>& sources) {
    std::vector<at::Scalar> numbers;
    numbers.reserve(sources.size());
    for (const Napi::Object& source : sources) numbers.push_back(capture::number_at(trace->get(), source));
    return numbers;
  });
}

}  // namespace fulmen
