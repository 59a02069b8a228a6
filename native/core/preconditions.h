// Checks for the kernels of libtorch that trust their arguments, and end the process on wrong ones.
// `npm run fuzz` finds such kernels.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <string_view>

namespace fulmen {

// Most of libtorch's operators refuse more than 64. The others take time or stack that grows without bound.
constexpr size_t kMaxDimensions = 128;

// A call's arguments, by their names in the schema. One that the overload lacks reads as None.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, const torch::jit::Stack& stack)
      : schema_(schema), stack_(stack) {}

  const c10::IValue& operator[](std::string_view name) const {
    static const c10::IValue none;
    const auto index = schema_.argumentIndexWithName(name);
    return index ? stack_[*index] : none;
  }

  const torch::jit::Stack& all() const { return stack_; }

 private:
  const c10::FunctionSchema& schema_;
  const torch::jit::Stack& stack_;
};

// Throws if the call would not be safe.
using Precondition = void (*)(const Arguments&);

// The check for the operator `name`, such as "aten::div", or null if it needs none.
Precondition precondition_for(std::string_view name);

}  // namespace fulmen
