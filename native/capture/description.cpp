#include "capture/description.h"

#include <array>

#include "capture/recorder.h"
#include "core/exports.h"
#include "core/schemas.h"

namespace fulmen::capture {
namespace {

Napi::Object tagged(Napi::Env env, const char* tag, Napi::Value content) {
  auto object = Napi::Object::New(env);
  object.Set(tag, content);
  return object;
}

// An integer is a bigint, which tells it from a float.
Napi::Value describe_number(Napi::Env env, const at::Scalar& number) {
  const bool is_signed = number.isIntegral(false) && number.type() != at::kUInt64;
  return is_signed ? Napi::BigInt::New(env, number.toLong()) : write(env, number);
}

bool is_nothing(const c10::IValue& given) {
  return given.isNone() || (given.isTensor() && !given.toTensor().defined());
}

// `operand` walks over the node's operands, which are in the order of the tensors among its arguments.
Napi::Value describe_argument(Napi::Env env, const c10::IValue& given, bool is_number,
                              std::vector<int>::const_iterator& operand) {
  if (is_nothing(given)) return env.Null();
  if (given.isTensor()) return tagged(env, "value", Napi::Number::New(env, *operand++));
  if (given.isList()) {
    std::vector<Napi::Value> items;
    for (const c10::IValue& item : given.toListRef())
      items.push_back(describe_argument(env, item, is_number, operand));
    return write(env, items);
  }
  if (given.isComplexDouble() || !given.isScalar())
    return write(env, given.isString() ? given.toStringRef() : given.tagKind());
  if (is_number) return tagged(env, "number", describe_number(env, given.toScalar()));
  return given.isBool() ? write(env, given.toBool()) : Napi::Number::New(env, given.toScalar().toDouble());
}

bool is_default(const c10::Argument& parameter, const c10::IValue& given) {
  const auto& fallback = parameter.default_value();
  if (!fallback || fallback->isNone()) return is_nothing(given);
  return !given.isTensor() && given == *fallback;
}

Napi::Object describe_node(Napi::Env env, const Node& node) {
  const c10::FunctionSchema& schema = node.op.schema();
  std::vector<Napi::Object> arguments;
  auto operand = node.operands.begin();
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const c10::Argument& parameter = schema.arguments()[i];
    auto argument = arguments.emplace_back(Napi::Object::New(env));
    argument.Set("name", parameter.name());
    argument.Set("given",
                 describe_argument(env, node.arguments[i], holds_numbers(parameter.type()), operand));
    argument.Set("isDefault", is_default(parameter, node.arguments[i]));
    argument.Set("changes", std::ranges::count(node.numbers, static_cast<int>(i)) > 0);
  }
  std::vector<std::optional<int64_t>> results(node.results.begin(), node.results.end());
  for (const int position : node.undefined_results) results.emplace(results.begin() + position);

  auto described = Napi::Object::New(env);
  described.Set("op", schema.name());
  described.Set("overload", schema.overload_name());
  described.Set("arguments", write(env, arguments));
  described.Set("results", write(env, results));
  described.Set("call", node.call);
  return described;
}

Napi::Object describe_value(Napi::Env env, const Value& value) {
  const auto& [sizes, strides, offset, dtype] = value.geometry;
  auto described = Napi::Object::New(env);
  described.Set("buffer", value.buffer);
  described.Set("dtype", std::string(c10::getDtypeNames(dtype).first));
  described.Set("shape", write(env, at::IntArrayRef(sizes).vec()));
  described.Set("strides", write(env, at::IntArrayRef(strides).vec()));
  described.Set("offset", write(env, offset));
  described.Set("isWrappedNumber", value.is_wrapped_number);
  return described;
}

Napi::Object describe_buffer(Napi::Env env, const Buffer& buffer) {
  static constexpr std::array kKinds = {"input", "constant", "result", "scratch"};
  auto described = Napi::Object::New(env);
  described.Set("kind", kKinds.at(static_cast<size_t>(buffer.kind)));
  described.Set("bytes", static_cast<double>(buffer.bytes));
  described.Set("input", buffer.input);
  described.Set("origin", write(env, buffer.origin));
  return described;
}

// All the elements of a constant, of which `geometry` is one view.
Napi::Value describe_elements(Napi::Env env, const Buffer& buffer, Geometry geometry) {
  const auto count = static_cast<int64_t>(buffer.bytes / c10::elementSize(geometry.dtype));
  geometry.sizes.clear();
  geometry.strides.clear();
  std::vector<Napi::Value> elements;
  for (geometry.offset = 0; geometry.offset < count; ++geometry.offset)
    elements.push_back(describe_number(env, geometry.over(buffer.constant).item()));
  return write(env, elements);
}

// Runs JavaScript as if it were one call. As a read, it may take numbers from its tensors.
struct Script : Callee {
  explicit Script(const Callback& body) : Callee{"a function", run_body, Kind::kRead}, body(&body) {}

  static void run_body(const Callee& callee, Stack& stack) {
    stack.emplace_back(invoke<std::vector<at::Tensor>>(*static_cast<const Script&>(callee).body));
  }

  const Callback* body;
};

// The program of `body`, in which each node is a call of its own, and the values of the tensors that it
// returns.
Napi::Object record(Napi::Env env, const std::vector<at::Tensor>& inputs, const Callback& body) {
  Recorder recorder;
  for (size_t i = 0; i < inputs.size(); ++i) {
    TORCH_CHECK_TYPE(is_plain(inputs[i]), "Only dense tensors on the CPU can be recorded.");
    recorder.add_input(inputs[i], static_cast<int>(i));
  }
  Stack stack;
  recorder.record(0, Script(body), stack);
  TORCH_CHECK(recorder.obstacle().empty(), "The function ", recorder.obstacle(), ".");
  std::vector<int64_t> outputs;
  for_each_tensor(stack, [&](const at::Tensor& output) { outputs.push_back(recorder.value_of(output)); });

  Program program = recorder.finish();
  std::vector<std::string> calls;
  for (Node& node : program.nodes) {
    node.call = static_cast<int>(calls.size());
    node.numbers = traits_of(node.op).numbers;
    calls.push_back(node.op.schema().name());
  }
  auto recorded = tagged(env, "program", describe(env, program, calls));
  recorded.Set("outputs", write(env, outputs));
  return recorded;
}

}  // namespace

Napi::Object describe(Napi::Env env, const Program& program, const std::vector<std::string>& calls) {
  std::vector<Napi::Object> buffers;
  std::vector<Napi::Object> values;
  std::vector<Napi::Object> nodes;
  buffers.reserve(program.buffers.size());
  nodes.reserve(program.nodes.size());
  for (const Buffer& buffer : program.buffers) buffers.push_back(describe_buffer(env, buffer));
  for (const Value& value : program.values) {
    values.push_back(describe_value(env, value));
    if (const Buffer& buffer = program.buffers[value.buffer]; buffer.constant)
      buffers[value.buffer].Set("elements", describe_elements(env, buffer, value.geometry));
  }
  for (const Node& node : program.nodes) nodes.push_back(describe_node(env, node));

  auto described = Napi::Object::New(env);
  described.Set("buffers", write(env, buffers));
  described.Set("values", write(env, values));
  described.Set("nodes", write(env, nodes));
  described.Set("calls", write(env, calls));
  return described;
}

}  // namespace fulmen::capture

namespace fulmen {

void export_description(Exports& exports) {
  exports.function("recordProgram", [](const std::vector<at::Tensor>& inputs, const Callback& body,
                                       Napi::Env env) { return capture::record(env, inputs, body); });
}

}  // namespace fulmen
