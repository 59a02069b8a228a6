#include "capture/trace.h"

#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>

#include <mutex>

namespace fulmen::capture {
namespace {

at::Tensor without_memory(const Outcome::Result& result) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), result.bytes, c10::DataPtr(nullptr, at::kCPU),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  return result.geometry.over(std::move(storage), c10::InferenceMode::is_enabled());
}

uint64_t draw_seed(const c10::OperatorHandle& op) {
  // The CPU's attention is tagged for a dropout that it does not have.
  if (!op.hasTag(at::Tag::nondeterministic_seeded) ||
      op.schema().name().starts_with("aten::_scaled_dot_product"))
    return 0;
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  return generator.get<at::CPUGeneratorImpl>()->random64();
}

}  // namespace

void Trace::add(const c10::OperatorHandle& op, const Traits& traits, const Operation& operation,
                Stack& stack) {
  const bool allocates = traits.role == Traits::Role::kAllocates;
  const Outcome& outcome = operation.outcome;
  Node node{.op = op,
            .keys = {},
            .modes = {},
            .call = static_cast<int>(program_.nodes.size()),
            .arguments = blank_out(stack),
            .numbers = traits.numbers};
  key_ += std::to_string(operation.id);

  std::vector<at::Tensor> operands;
  for_each_tensor(stack, [&](const at::Tensor& operand) {
    operands.push_back(operand);
    if (!allocates) node.operands.push_back(add_operand(operand));
  });
  auto result = outcome.results.begin();
  stack = map_tensors(outcome.returned, [&](const at::Tensor& /*blank*/) {
    if (const int operand = result++->operand; operand >= 0) {
      node.results.push_back(node.operands[operand]);
      return operands[operand];
    }
    at::Tensor made = without_memory(*std::prev(result));
    const auto kind = allocates ? Buffer::Kind::kScratch : Buffer::Kind::kResult;
    node.results.push_back(add_value(made, add_buffer(made, kind)));
    return made;
  });
  for (size_t i = 0; i < stack.size(); ++i) {
    if (stack[i].isTensor() && !is_defined_tensor(stack[i]))
      node.undefined_results.push_back(static_cast<int>(i));
  }

  key_ += allocates ? ' ' : ';';
  if (allocates) return;
  program_.nodes.push_back(std::move(node));
  operations_.push_back(&operation);
  seeds_.push_back(draw_seed(op));
}

int Trace::add_operand(const at::Tensor& tensor) {
  const auto found = buffers_.find(tensor.storage().unsafeGetStorageImpl());
  const bool is_new = found == buffers_.end();
  const int buffer = is_new ? add_buffer(tensor, Buffer::Kind::kInput) : found->second;
  key_ += ',' + std::to_string(buffer);
  if (is_new) key_ += '=' + std::to_string(tensor.storage().nbytes());
  if (tensor.storage_offset() != 0) key_ += '+' + std::to_string(tensor.storage_offset());
  return add_value(tensor, buffer);
}

int Trace::add_buffer(const at::Tensor& tensor, Buffer::Kind kind) {
  const c10::Storage& storage = tensor.storage();
  const auto buffer = static_cast<int>(program_.buffers.size());
  const bool is_input = kind == Buffer::Kind::kInput;
  program_.buffers.push_back({.kind = kind, .bytes = storage.nbytes(), .input = is_input ? buffer : -1});
  // A tensor of its own holds neither a graph, nor a count that would keep autograd from reusing a gradient.
  holdings_.push_back(
      {storage.getWeakStorageImpl(), is_input ? Geometry(tensor).over(storage) : at::Tensor()});
  if (!is_wrapped(tensor)) buffers_.emplace(storage.unsafeGetStorageImpl(), buffer);
  return buffer;
}

int Trace::add_value(const at::Tensor& tensor, int buffer) {
  program_.values.push_back({buffer, Geometry(tensor), false, is_wrapped(tensor)});
  return static_cast<int>(program_.values.size()) - 1;
}

std::vector<std::string> Trace::calls() const {
  std::vector<std::string> calls;
  calls.reserve(operations_.size());
  for (const Operation* operation : operations_) calls.push_back(operation->call);
  return calls;
}

const c10::StorageImpl* Trace::storage_of(size_t buffer) const {
  const auto& storage = holdings_.at(buffer).storage;
  return storage.expired() ? nullptr : storage._unsafe_get_target();
}

at::Scalar Trace::argument(size_t node, size_t position, std::optional<size_t> item) const {
  const c10::IValue& given = program_.nodes.at(node).arguments.at(position);
  return (item ? given.toListRef().at(*item) : given).toScalar();
}

at::Scalar Trace::number(size_t buffer) const {
  return holdings_.at(buffer).input.item();
}

}  // namespace fulmen::capture
