#include "capture/replay.h"

#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <cstring>

#include "core/safe_release.h"

namespace fulmen::capture {

Replay::Replay(Program program, ReplayOptions options) : program_(std::move(program)), options_(options) {
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.kind == Buffer::Kind::kInput) inputs_.push_back(static_cast<int>(memory_.size()));
    memory_.push_back({buffer.constant ? buffer.constant
                                       : c10::Storage(c10::Storage::use_byte_size_t(), buffer.bytes,
                                                      c10::DataPtr(nullptr, buffer.device))});
  }
  for (const Value& value : program_.values) {
    const at::Tensor& tensor = tensors_.emplace_back(value.geometry.over(memory_[value.buffer].shared));
    if (value.requires_grad) tensor.set_requires_grad(true);
    if (value.is_wrapped_number) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  }
  for (const Node& node : program_.nodes) instructions_.push_back(prepare(node));
}

Replay::Instruction Replay::prepare(const Node& node) const {
  Modes modes = node.modes;
  modes.excluded = modes.excluded | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  const auto is_new = [&](int value) {
    return std::ranges::count(node.creates, program_.values[value].buffer) > 0;
  };
  const bool gives_new_tensors = node.keys.highestBackendKey() == c10::BackendComponent::CPUBit &&
                                 node.results.size() == node.op.schema().returns().size() &&
                                 std::ranges::all_of(node.results, is_new);
  // `core/small_calls.cpp` keeps some operators on one thread, which may round otherwise, but not their
  // `out=`.
  const bool chooses_threads = node.keys.has(c10::DispatchKey::BackendSelect) && at::get_num_threads() > 1;
  return {.arguments = fill_in(node.arguments, node.operands, tensors_),
          .modes = modes,
          .kernel = options_.own_kernels ? kernel_for(traits_of(node.op), node.keys) : nullptr,
          .out = gives_new_tensors && !chooses_threads ? out_overload_of(node.op) : std::nullopt};
}

void Replay::bind_inputs(const Run& run) {
  for (const int buffer : inputs_) {
    const Buffer& own = program_.buffers[buffer];
    const at::Tensor& input = run.inputs[own.input];
    auto* data = static_cast<char*>(input.storage().mutable_data());
    point_at(buffer, data == nullptr ? data : data + (byte_offset(input) - own.origin),
             input.storage().data_ptr().get_context());
  }
}

void Replay::run(const Run& run) {
  bind_inputs(run);
  const KeepModes outer;
  const Modes* modes = nullptr;
  for (current_ = 0; current_ < instructions_.size(); ++current_) {
    const Modes& own = instructions_[current_].modes;
    if (modes == nullptr || *modes != own) (modes = &own)->apply();
    execute_or_free_memory(run);
    for (const int buffer : current_node().frees) {
      if (!is_kept(buffer)) release(buffer);
    }
  }
}

void Replay::execute_or_free_memory(const Run& run) {
  try {
    execute(run);
  } catch (const c10::OutOfMemoryError&) {
    run.free_memory();
    // An operator that writes may be half done.
    if (current_node().op.schema().is_mutable()) throw;
    execute(run);
  }
}

void Replay::execute(const Run& run) {
  const Node& node = current_node();
  const Instruction& instruction = instructions_[current_];
  const auto clear = c10::make_scope_exit([&] { stack_.clear(); });
  for (const int buffer : node.creates) {
    if (program_.buffers[buffer].kind == Buffer::Kind::kScratch) allocate(buffer);
  }
  stack_.assign(instruction.arguments.begin(), instruction.arguments.end());
  for (const int position : node.numbers) stack_[position] = run.calls[node.call][position];

  if (instruction.kernel != nullptr && instruction.kernel(stack_)) return adopt_results(node);
  if (!instruction.out) {
    node.op.redispatchBoxed(node.keys, &stack_);
    if (node.is_read) run.reads.emplace_back(stack_[0].toScalar());
    return adopt_results(node);
  }
  for (const int value : node.results) {
    allocate(program_.values[value].buffer);
    stack_.emplace_back(tensors_[value]);
  }
  instruction.out->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack_);
}

// Points the node's new buffers at the memory that its kernel returned.
void Replay::adopt_results(const Node& node) {
  if (node.creates.empty()) return;
  size_t next = 0;
  for_each_tensor(stack_, [&](const at::Tensor& result) {
    const Value& value = program_.values[node.results.at(next++)];
    const Buffer& buffer = program_.buffers[value.buffer];
    if (buffer.kind != Buffer::Kind::kResult || std::ranges::count(node.creates, value.buffer) == 0) return;
    TORCH_CHECK(value.geometry.is_that_of(result), "compile: ", node.op.schema().name(), " gave the shape ",
                result.sizes(), " and the strides ", result.strides(), ", unlike those of its recording.");
    if (options_.cuda != nullptr) release_safely_if_pinned(result);
    const c10::Storage& owner = memory_[value.buffer].owner = result.storage();
    point_at(value.buffer, owner.mutable_data(), owner.data_ptr().get_context());
  });
  TORCH_CHECK(next == node.results.size(), "compile: ", node.op.schema().name(),
              " gave fewer tensors than in its recording.");
}

// By its `context`, a copy tells the allocator of pinned memory not to reuse the block before the copy is
// done.
void Replay::point_at(int buffer, void* data, void* context) {
  memory_[buffer].shared.set_data_ptr_noswap(
      c10::DataPtr(data, context, /*ctx_deleter=*/nullptr, program_.buffers[buffer].device));
}

void Replay::allocate(int buffer) {
  const Buffer& own = program_.buffers[buffer];
  c10::OptionalDeviceGuard guard;
  if (!own.device.is_cpu()) guard.reset_device(own.device);
  give(buffer, own.allocator->allocate(own.bytes));
  if (options_.poisons) poison(buffer);
}

void Replay::release(int buffer) {
  if (options_.poisons) poison(buffer);
  point_at(buffer, nullptr);
  memory_[buffer].owner = {};
}

void Replay::release_all() {
  for (const Node& node : program_.nodes) {
    for (const int buffer : node.creates) release(buffer);
  }
}

// All ones is a NaN in every floating dtype.
void Replay::poison(int buffer) {
  const Memory& memory = memory_[buffer];
  const c10::Storage& storage = memory.owner ? memory.owner : memory.shared;
  if (storage.device().is_cpu() && storage.data() != nullptr)
    std::memset(storage.mutable_data(), 0xff, storage.nbytes());
}

c10::Storage Replay::storage_of(int value) {
  const int buffer = program_.values[value].buffer;
  const Buffer& own = program_.buffers[buffer];
  Memory& memory = memory_[buffer];
  if (memory.owner) return memory.owner;
  // No node uses the result of a bare `empty`.
  if (memory.shared.data() == nullptr) allocate(buffer);
  return memory.owner = c10::Storage(c10::Storage::use_byte_size_t(), own.bytes,
                                     memory.shared.set_data_ptr(c10::DataPtr(nullptr, own.device)),
                                     own.allocator, /*resizable=*/true);
}

void Replay::clear() {
  const bool has_failed = current_ < instructions_.size();
  for (size_t buffer = 0; buffer < memory_.size(); ++buffer) {
    Memory& memory = memory_[buffer];
    if (!std::exchange(memory.is_kept, false) && !has_failed) continue;
    if (!program_.buffers[buffer].constant) point_at(static_cast<int>(buffer), nullptr);
    memory.owner = {};
  }
}

}  // namespace fulmen::capture
