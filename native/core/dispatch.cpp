// Every ATen operator through one call: arguments are read by the operator's schema and passed boxed.
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>

#include "capture/calls.h"
#include "capture/lazy_mode.h"
#include "core/exports.h"
#include "core/preconditions.h"
#include "core/schemas.h"
#include "kernels/operators.h"

namespace fulmen {
namespace {

using Reader = c10::IValue (*)(Napi::Value);

template <typename T>
c10::IValue read_boxed(Napi::Value value) {
  return read<T>(value);
}

// A handle, or `[scalar]` for what PyTorch calls a wrapped number: a 0-d tensor that promotes as a scalar.
c10::IValue read_operand(Napi::Value value) {
  if (value.IsNumber()) return read<at::Tensor>(value);
  return at::native::wrapped_scalar_tensor(read<std::vector<at::Scalar>>(value).at(0));
}

template <typename T>
c10::IValue read_list(Napi::Value value) {
  c10::List<T> list;
  for (const auto& item : read<std::vector<T>>(value)) list.push_back(item);
  return list;
}

c10::IValue read_dimensions(Napi::Value value) {
  c10::IValue list = read_list<int64_t>(value);
  const size_t count = list.toListRef().size();
  TORCH_CHECK_INDEX(count <= kMaxDimensions, "A tensor may have at most ", kMaxDimensions,
                    " dimensions, received a list of ", count, ".");
  return list;
}

c10::IValue refuse(Napi::Value /*value*/) {
  TORCH_CHECK_TYPE(false, "This operator takes a value that JavaScript cannot supply.");
}

// A schema type under the name that the wrapper knows it by.
struct Type {
  std::string name;
  bool optional;
};

Type name_type(const c10::TypePtr& type) {
  switch (type->kind()) {
    case c10::TypeKind::OptionalType:
      return {name_type(type->containedType(0)).name, true};
    case c10::TypeKind::ListType: {
      const Type item = name_type(type->containedType(0));
      return {item.name + (item.optional ? "?[]" : "[]"), false};
    }
    case c10::TypeKind::SymIntType:
      return {"int", false};
    case c10::TypeKind::SymBoolType:
      return {"bool", false};
    default:
      return {type->str(), false};
  }
}

Reader reader_for(const std::string& type, std::string_view parameter) {
  static constexpr std::array<std::string_view, 5> kPerDimension = {"size", "sizes", "shape", "repeats",
                                                                    "dims"};
  if (type == "int[]" && std::ranges::count(kPerDimension, parameter) > 0) return read_dimensions;

  static const std::unordered_map<std::string_view, Reader> readers = {
      {"Tensor", read_operand},
      {"Tensor[]", read_list<at::Tensor>},
      {"Tensor?[]", read_list<std::optional<at::Tensor>>},
      {"Scalar", read_boxed<at::Scalar>},
      {"Scalar[]", read_list<at::Scalar>},
      {"int", read_boxed<int64_t>},
      {"int[]", read_list<int64_t>},
      {"float", read_boxed<double>},
      {"float[]", read_list<double>},
      {"bool", read_boxed<bool>},
      {"bool[]", read_list<bool>},
      {"str", read_boxed<std::string>},
      {"ScalarType", read_boxed<at::ScalarType>},
      {"Layout", read_boxed<at::Layout>},
      {"MemoryFormat", read_boxed<at::MemoryFormat>},
      {"Device", read_boxed<at::Device>},
      {"Generator", read_boxed<at::Generator>},
  };
  const auto found = readers.find(type);
  return found == readers.end() ? refuse : found->second;
}

Napi::Value write_boxed(Napi::Env env, const c10::IValue& value) {
  if (value.isTensor()) return write(env, value.toTensor());
  if (value.isTensorList()) return write(env, value.toTensorVector());
  if (value.isIntList()) return write(env, value.toIntVector());
  if (value.isScalar()) return write(env, value.toScalar());
  TORCH_CHECK_TYPE(value.isNone(), "This operator returns a ", value.tagKind(),
                   ", which JavaScript cannot hold.");
  return env.Null();
}

constexpr std::string_view kPrefix = "aten::";

void call_checked(const c10::OperatorHandle& handle, Precondition precondition, torch::jit::Stack& stack) {
  if (precondition != nullptr) precondition({handle.schema(), stack});
  handle.callBoxed(stack);
}

void run_callee(const capture::Callee& callee, torch::jit::Stack& stack) {
  call_checked(*callee.op, precondition_for(callee.op->schema().name()), stack);
}

class Overload {
 public:
  // `handle` is one of the catalogue's, which are never destroyed before the process ends.
  explicit Overload(const c10::OperatorHandle& handle)
      : handle_(handle),
        precondition_(precondition_for(handle.schema().name())),
        callee_{.name = std::string_view(handle.schema().name()).substr(kPrefix.size()),
                .run = run_callee,
                .op = &handle} {
    for (const c10::Argument& argument : handle_.schema().arguments()) {
      const Type type = name_type(argument.real_type());
      if (is_read_directly(handle.schema(), argument)) read_directly_.push_back(parameters_.size());
      parameters_.push_back({reader_for(type.name, argument.name()), type.optional});
    }
  }

  // `undefined` selects a parameter's default. A result that is one of the arguments, written in place, comes
  // back as null: the wrapper returns its own object for it. A `kernel` takes the dispatcher's place.
  Napi::Value call(const Napi::CallbackInfo& info, kernels::Kernel kernel = nullptr) const {
    const c10::FunctionSchema& schema = handle_.schema();
    torch::jit::Stack stack;
    stack.reserve(parameters_.size());
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Napi::Value value = info[i];
      const napi_valuetype type = value.Type();
      const auto& fallback = schema.arguments()[i].default_value();
      if (type == napi_undefined && fallback) {
        stack.push_back(*fallback);
      } else if (parameters_[i].optional && (type == napi_undefined || type == napi_null)) {
        stack.emplace_back();
      } else {
        stack.push_back(parameters_[i].read(value));
      }
    }
    for (const size_t i : read_directly_)
      capture::bring_back(stack[i].toTensor(), is_written(schema.arguments()[i]));
    const Napi::Env env = info.Env();
    if (kernel != nullptr) {
      if (precondition_ != nullptr) precondition_({schema, stack});
      if (!kernel(stack)) return env.Undefined();
    } else if (Instance& instance = Instance::of(env); instance.deferrer != nullptr) {
      capture::call(instance, callee_, stack);
    } else {
      call_checked(handle_, precondition_, stack);
    }

    const auto result = [&](size_t i) {
      return is_written(schema.returns()[i]) ? env.Null() : write_boxed(env, stack[i]);
    };
    if (schema.returns().size() == 1) return result(0);
    std::vector<Napi::Value> results;
    results.reserve(schema.returns().size());
    for (size_t i = 0; i < schema.returns().size(); ++i) results.push_back(result(i));
    return write(env, results);
  }

 private:
  struct Parameter {
    Reader read;
    bool optional;
  };

  c10::OperatorHandle handle_;
  Precondition precondition_;
  capture::Callee callee_;
  std::vector<Parameter> parameters_;
  std::vector<size_t> read_directly_;  // Positions among them.
};

Napi::Value describe(Napi::Env env, const std::vector<c10::Argument>& arguments) {
  std::vector<Napi::Object> descriptions;
  for (const c10::Argument& argument : arguments) {
    const Type type = name_type(argument.real_type());
    const auto& fallback = argument.default_value();
    auto description = descriptions.emplace_back(Napi::Object::New(env));
    description.Set("name", argument.name());
    description.Set("type", type.name);
    description.Set("optional", type.optional);
    description.Set("size", argument.N().value_or(0));
    description.Set("keywordOnly", argument.kwarg_only());
    description.Set("written", is_written(argument));
    if (fallback) description.Set("default", c10::str(*fallback));
  }
  return write(env, descriptions);
}

// The overload's schema, and a function that calls it.
Napi::Object expose(Napi::Env env, const c10::OperatorHandle& handle) {
  const c10::FunctionSchema& schema = handle.schema();
  auto exposed = Napi::Object::New(env);
  exposed.Set("overload", schema.overload_name());
  exposed.Set("parameters", describe(env, schema.arguments()));
  exposed.Set("results", describe(env, schema.returns()));
  exposed.Set("random", handle.hasTag(at::Tag::nondeterministic_seeded));
  exposed.Set("call", Napi::Function::New(env, [overload = Overload(handle)](const Napi::CallbackInfo& info) {
                return guarded(info.Env(), [&] { return overload.call(info); });
              }));
  if (const kernels::Kernel kernel = kernels::find(handle)) {
    exposed.Set("callKernel", Napi::Function::New(
                                  env, [overload = Overload(handle), kernel](const Napi::CallbackInfo& info) {
                                    return guarded(info.Env(), [&] { return overload.call(info, kernel); });
                                  }));
  }
  return exposed;
}

// Operator names without the `aten::` prefix, each with its overloads.
const auto& catalogue() {
  static const auto operators = [] {
    auto& dispatcher = c10::Dispatcher::singleton();
    std::unordered_map<std::string, std::vector<c10::OperatorHandle>> found;
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (!name.name.starts_with(kPrefix)) continue;
      if (const auto handle = dispatcher.findSchema(name))
        found[name.name.substr(kPrefix.size())].push_back(*handle);
    }
    return found;
  }();
  return operators;
}

}  // namespace

void export_dispatch(Exports& exports) {
  exports.unordered("operatorNames", [] {
    std::vector<std::string> names;
    for (const auto& [name, overloads] : catalogue()) names.push_back(name);
    return names;
  });
  exports.unordered("overloads", [](const std::string& name, Napi::Env env) {
    std::vector<Napi::Object> overloads;
    if (const auto found = catalogue().find(name); found != catalogue().end()) {
      for (const c10::OperatorHandle& handle : found->second) overloads.push_back(expose(env, handle));
    }
    return overloads;
  });
}

}  // namespace fulmen
