#include "capture/outcome.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/ScopeExit.h>

#include <mutex>
#include <optional>

#include "capture/recorder.h"
#include "core/schemas.h"

namespace fulmen::capture {
namespace {

template <typename Number>
void append(std::string& text, Number number) {
  text.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append(std::string& text, const c10::IValue& value, bool may_change) {
  if (is_defined_tensor(value)) {
    const at::Tensor& tensor = value.toTensor();
    text += is_wrapped(tensor) ? 'w' : 't';
    append(text, tensor.scalar_type());
    append(text, tensor.dim());
    for (const int64_t size : tensor.sizes()) append(text, size);
    for (const int64_t stride : tensor.strides()) append(text, stride);
  } else if (value.isList()) {
    text += '[';
    for (const c10::IValue& item : value.toListRef()) append(text, item, may_change);
    text += ']';
  } else if (value.isInt()) {
    text += 'i';
    if (!may_change) append(text, value.toInt());
  } else if (value.isDouble()) {
    text += 'd';
    if (!may_change) append(text, value.toDouble());
  } else if (value.isBool()) {
    text += may_change ? 'b' : "01"[static_cast<int>(value.toBool())];
  } else {
    text += value.isNone() || value.isTensor() ? "n" : c10::str('"', value, '"');
  }
}

// Zero is an index that is in range, and one a divisor, a probability and an assertion that holds.
at::Tensor stand_in_for(const at::Tensor& tensor, std::string_view op) {
  if (is_wrapped(tensor)) return tensor;
  const bool divides = has_any(op, {"div", "remainder", "mod"});
  const bool may_be_index = at::isIntegralType(tensor.scalar_type(), /*includeBool=*/false) && !divides;
  at::Tensor stand_in = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.scalar_type());
  const auto count = static_cast<int64_t>(stand_in.storage().nbytes() / stand_in.itemsize());
  stand_in.as_strided({count}, {1}).fill_(may_be_index ? 0 : 1);
  return stand_in;
}

// A seed must give the same numbers whether or not an outcome was known already.
void run_without_drawing(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack& stack) {
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return op.redispatchBoxed(keys, &stack);
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor state = [&] {
    const std::scoped_lock lock(generator.mutex());
    return generator.get_state();
  }();
  const auto restore = c10::make_scope_exit([&] {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  });
  op.redispatchBoxed(keys, &stack);
}

}  // namespace

std::vector<at::Tensor> written_by(const c10::OperatorHandle& op, const Stack& arguments) {
  const c10::FunctionSchema& schema = op.schema();
  constexpr size_t kTraining = 5;
  // Batch norm's schema does not say that it updates the running statistics.
  const bool updates_statistics =
      schema.name() == "aten::batch_norm_update_stats" ||
      (schema.name() == "aten::native_batch_norm" && arguments[kTraining].toBool());
  std::vector<at::Tensor> written;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& parameter = schema.arguments()[i];
    if (is_written(parameter) || (updates_statistics && parameter.name().starts_with("running_")))
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) { written.push_back(tensor); });
  }
  return written;
}

std::string signature_of(const c10::OperatorHandle& op, const Traits& traits, const Stack& arguments) {
  std::string text;
  append(text, static_cast<const void*>(&op.schema()));
  for (size_t i = 0; i < arguments.size(); ++i)
    append(text, arguments[i], std::ranges::count(traits.numbers, static_cast<int>(i)) > 0);
  return text;
}

Outcome::Outcome(const c10::OperatorHandle& op, c10::DispatchKeySet keys, const Stack& arguments) {
  std::vector<at::Tensor> stand_ins;
  Stack stack = map_tensors(arguments, [&](const at::Tensor& tensor) {
    return stand_ins.emplace_back(stand_in_for(tensor, op.schema().name()));
  });
  if (op.schema().name() == "aten::_assert_async") return;
  run_without_drawing(op, keys, stack);

  returned = blank_out(stack);
  for_each_tensor(stack, [&](const at::Tensor& tensor) {
    is_dense &= is_plain(tensor) && tensor.is_cpu();
    if (!is_dense) return;
    const auto shared =
        std::ranges::find_if(stand_ins, [&](const auto& one) { return one.is_alias_of(tensor); });
    const int operand = shared == stand_ins.end() ? -1 : static_cast<int>(shared - stand_ins.begin());
    is_view |= operand >= 0 && !op.schema().is_mutable();
    results.push_back({Geometry(tensor), tensor.storage().nbytes(), operand});
  });
  int operand = 0;
  for_each_tensor(arguments, [&](const at::Tensor& tensor) {
    const at::Tensor& stand_in = stand_ins[operand];
    if (stand_in.sizes() != tensor.sizes())
      resized.push_back({Geometry(stand_in), stand_in.storage().nbytes(), operand});
    ++operand;
  });
}

}  // namespace fulmen::capture
