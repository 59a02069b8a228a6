#include "capture/recorder.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/AutogradState.h>

#include "core/schemas.h"

namespace fulmen::capture {
namespace {

using Role = Traits::Role;

// The size of the widest number.
constexpr size_t kMaxConstantBytes = 16;

constexpr const char* kUnseenKernel = "computes outside libtorch's dispatcher";

bool is_mask(const at::Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

// Once a recurrent layer has used cuDNN's dropout, all are handed its state, which no program can own.
void drop_unused_dropout_state(const c10::OperatorHandle& op, Stack& arguments) {
  const c10::FunctionSchema& schema = op.schema();
  if (schema.name() != "aten::_cudnn_rnn" && schema.name() != "aten::_cudnn_rnn_backward") return;
  const auto argument = [&](std::string_view name) -> c10::IValue& {
    return arguments.at(schema.argumentIndexWithName(name).value_or(-1));
  };
  if (!argument("train").toBool() || argument("dropout").toDouble() == 0)
    argument("dropout_state") = c10::IValue();
}

}  // namespace

bool shape_is_known(const c10::OperatorHandle& op, const Stack& arguments) {
  const std::string& name = op.schema().name();
  if (name == "aten::one_hot") return arguments[1].toInt() >= 0;
  if (name != "aten::index") return false;
  bool has_mask = false;
  for_each_tensor(arguments[1], [&](const at::Tensor& index) { has_mask |= is_mask(index); });
  return !has_mask;
}

at::Tensor Geometry::over(c10::Storage storage, bool is_inference) const {
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool outer = state.get_inference_mode();
  state.set_inference_mode(is_inference);
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, at::kStrided, storage.device()));
  at::Tensor tensor =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, c10::scalarTypeToTypeMeta(dtype));
  state.set_inference_mode(outer);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(at::IntArrayRef(sizes), at::IntArrayRef(strides),
                                                      offset);
  return tensor;
}

bool is_plain(const at::Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain({CPU, CUDA, ADInplaceOrView, AutogradCPU, AutocastCPU, AutocastCUDA});
  return kPlain.isSupersetOf(tensor.key_set()) && (tensor.is_cpu() || tensor.is_cuda()) &&
         tensor.has_storage();
}

void Recorder::add_input(const at::Tensor& tensor, int input) {
  if (find_buffer(tensor) >= 0) return;
  Buffer& buffer = program_.buffers[add_buffer(tensor, Buffer::Kind::kInput)];
  buffer.input = input;
  buffer.origin = byte_offset(tensor);
}

void Recorder::record(int call, const Callee& callee, Stack& stack) {
  call_ = call;
  is_reading_ = callee.kind == Callee::Kind::kRead;
  // Autograd would take it apart before it got here, and it has no gradient.
  std::optional<at::AutoDispatchBelowAutograd> whole;
  if (callee.name == "one_hot") whole.emplace();
  const Observation observation(*this);
  callee.run(callee, stack);
}

void Recorder::refuse(const std::string& obstacle) {
  if (obstacle_.empty()) obstacle_ = obstacle;
}

int Recorder::find_buffer(const at::Tensor& tensor) const {
  if (!is_plain(tensor)) return -1;
  const auto found = buffers_.find(tensor.storage().unsafeGetStorageImpl());
  return found == buffers_.end() ? -1 : found->second;
}

int Recorder::add_buffer(const at::Tensor& tensor, Buffer::Kind kind) {
  const c10::Storage& storage = tensor.storage();
  const auto buffer = static_cast<int>(program_.buffers.size());
  c10::Allocator* const allocator = storage.allocator();
  program_.buffers.push_back(
      {.kind = kind,
       .bytes = storage.nbytes(),
       .device = tensor.device(),
       .allocator = allocator != nullptr ? allocator : c10::GetAllocator(storage.device_type())});
  known_.push_back({.storage = storage.getWeakStorageImpl(), .is_written = kind != Buffer::Kind::kScratch});
  buffers_.emplace(storage.unsafeGetStorageImpl(), buffer);
  return buffer;
}

int Recorder::value_of(const at::Tensor& tensor) {
  const int buffer = find_buffer(tensor);
  if (buffer < 0) return -1;
  const bool is_wrapped = tensor.unsafeGetTensorImpl()->is_wrapped_number();
  for (const int index : known_[buffer].values) {
    const Value& value = program_.values[index];
    if (value.geometry.is_that_of(tensor) && value.requires_grad == tensor.requires_grad() &&
        value.is_wrapped_number == is_wrapped) {
      return index;
    }
  }
  program_.values.push_back({buffer, Geometry(tensor), tensor.requires_grad(), is_wrapped});
  return known_[buffer].values.emplace_back(static_cast<int>(program_.values.size()) - 1);
}

bool Recorder::is_unwritten(int value) const {
  const Value& own = program_.values[value];
  return !known_[own.buffer].is_written && std::ranges::count(own.geometry.sizes, 0) == 0;
}

void Recorder::observe(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
                       Stack& stack) {
  drop_unused_dropout_state(op, stack);
  if (traits.role == Role::kDescribes || !accepts(op, traits, stack))
    return run_operator(op, traits, keys, stack);

  // Operands are described afterwards, because the operator may resize those that it writes.
  const Stack arguments = stack;
  run_operator(op, traits, keys, stack);
  if (traits.role == Role::kReshapes) {
    for_each_tensor(arguments, [&](const at::Tensor& tensor) { follow_growth(tensor, find_buffer(tensor)); });
    return;
  }

  const size_t buffers = program_.buffers.size();
  Node node{
      .op = op, .keys = keys, .modes = Modes::current(), .call = call_, .arguments = blank_out(arguments)};
  const bool writes = op.schema().is_mutable();
  if (writes) add_operands(node, traits, arguments);
  add_results(node, traits, stack);
  const bool is_view = !writes && !node.results.empty() && program_.buffers.size() == buffers;
  if (is_view || traits.role == Role::kAllocates) return;
  if (!writes) add_operands(node, traits, arguments);
  program_.nodes.push_back(std::move(node));
}

// Whether the recording can go on through this operator. An operand that no operator made becomes a constant.
bool Recorder::accepts(const c10::OperatorHandle& op, const Traits& traits, const Stack& arguments) {
  if (!obstacle_.empty()) return false;
  if (traits.depends_on_elements && !is_reading_ && !shape_is_known(op, arguments))
    refuse("depends on the values in a tensor");
  for_each_tensor(arguments, [&](const at::Tensor& tensor) {
    if (!is_plain(tensor)) return refuse("uses a tensor that is not a plain, dense one");
    if (find_buffer(tensor) >= 0) return;
    if (!tensor.is_cpu() || tensor.storage().nbytes() > kMaxConstantBytes) return refuse(kUnseenKernel);
    program_.buffers[add_buffer(tensor, Buffer::Kind::kConstant)].constant = tensor.storage();
  });
  return obstacle_.empty();
}

void Recorder::add_results(Node& node, const Traits& traits, const Stack& results) {
  const auto is_number = [](const c10::IValue& result) { return result.isScalar() || result.isIntList(); };
  // The numbers that a GPU's attention gives are the lengths of its operands.
  node.is_read = std::ranges::any_of(results, is_number) &&
                 !node.op.schema().name().starts_with("aten::_scaled_dot_product");
  if (node.is_read && !is_reading_) refuse("depends on the values in a tensor");
  for_each_tensor(results, [&](const at::Tensor& tensor) {
    if (!is_plain(tensor)) return refuse("makes a tensor that is not a plain, dense one");
    if (find_buffer(tensor) < 0)
      add_buffer(tensor, traits.role == Role::kAllocates ? Buffer::Kind::kScratch : Buffer::Kind::kResult);
    node.results.push_back(value_of(tensor));
  });
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].isTensor() && !is_defined_tensor(results[i]))
      node.undefined_results.push_back(static_cast<int>(i));
  }
}

void Recorder::add_operands(Node& node, const Traits& traits, const Stack& arguments) {
  std::vector<int> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool writes = is_written(node.op.schema().arguments()[i]);
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      const int value = node.operands.emplace_back(value_of(tensor));
      const int buffer = value < 0 ? -1 : program_.values[value].buffer;
      follow_growth(tensor, buffer);
      if (value < 0) return;
      if (writes) {
        written.push_back(buffer);
      } else if (is_unwritten(value) && !traits.ignores_elements) {
        refuse("reads memory that no operator has written");
      }
    });
  }
  for (const int buffer : written) {
    if (program_.buffers[buffer].kind == Buffer::Kind::kConstant) refuse(kUnseenKernel);
    known_[buffer].is_written = true;
  }
}

// A buffer has one size for a whole run, so only one that holds nothing yet may grow.
void Recorder::follow_growth(const at::Tensor& tensor, int buffer) {
  if (buffer >= 0 && tensor.storage().nbytes() <= program_.buffers[buffer].bytes) return;
  if (buffer < 0 || known_[buffer].is_written) return refuse("resizes a tensor in place");
  program_.buffers[buffer].bytes = tensor.storage().nbytes();
}

Program Recorder::finish() {
  std::vector<Node*> last(program_.buffers.size(), nullptr);
  for (Node& node : program_.nodes) {
    for (const auto* values : {&node.operands, &node.results}) {
      for (const int value : *values) {
        const int buffer = program_.values[value].buffer;
        const Buffer::Kind kind = program_.buffers[buffer].kind;
        if (kind == Buffer::Kind::kInput || kind == Buffer::Kind::kConstant) continue;
        if (std::exchange(last[buffer], &node) == nullptr) node.creates.push_back(buffer);
      }
    }
  }
  for (size_t buffer = 0; buffer < last.size(); ++buffer) {
    if (last[buffer] != nullptr) last[buffer]->frees.push_back(static_cast<int>(buffer));
  }
  return std::move(program_);
}

}  // namespace fulmen::capture
