// What an operator's schema says about its parameters, and what it leaves unsaid.
#pragma once

#include <ATen/core/function_schema.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace fulmen {

inline bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != std::string_view::npos; });
}

inline bool is_written(const c10::Argument& parameter) {
  return parameter.alias_info() != nullptr && parameter.alias_info()->isWrite();
}

// Whether `type` is a float or a `Scalar`, perhaps optional or in a list.
inline bool holds_numbers(const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::OptionalType || type->kind() == c10::TypeKind::ListType)
    return holds_numbers(type->containedType(0));
  return type->kind() == c10::TypeKind::NumberType || type->kind() == c10::TypeKind::FloatType;
}

// Whether the operator may reach the elements of `parameter` through a pointer, which no dispatch key sees.
inline bool is_read_directly(const c10::FunctionSchema& schema, const c10::Argument& parameter) {
  return parameter.type()->kind() == c10::TypeKind::TensorType &&
         (has_any(parameter.name(), {"batch_sizes", "lengths", "indices_or_sections"}) ||
          has_any(schema.name(), {"_sobol_", "fbgemm", "quantize", "qparams"}));
}

}  // namespace fulmen
