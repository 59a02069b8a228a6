#include "capture/inspection.h"

#include <ATen/SequenceNumber.h>

#include "capture/graph.h"
#include "capture/recorder.h"
#include "core/schemas.h"

namespace fulmen::capture {
namespace {

// What an operator is known to do that the recorder cannot see.
const char* hidden_obstacle(const Callee& callee) {
  if (callee.op == nullptr) return nullptr;
  const c10::FunctionSchema& schema = callee.op->schema();
  if (std::ranges::any_of(schema.arguments(),
                          [&](const auto& each) { return is_read_directly(schema, each); }))
    return "depends on the values in a tensor";
  if (has_any(callee.name, {"as_strided"})) return "addresses a tensor's storage";
  const bool changes_tensor = callee.op->hasTag(at::Tag::inplace_view) || callee.name == "_backward" ||
                              has_any(callee.name, {"retain_grad", "requires_grad", "set_data",
                                                    "record_stream", "_dual", "_fw_primal"});
  return changes_tensor ? "changes more of a tensor than its elements" : nullptr;
}

// Whether a result that is no tensor is the same whenever the guards hold.
bool gives_constants(const Callee& callee) {
  return callee.kind != Callee::Kind::kComputes ||
         has_any(callee.name, {"result_type", "promote_types", "can_cast", "is_same_size", "is_signed",
                               "is_conj", "is_neg", "is_floating_point", "is_complex"});
}

// What must hold of an operand before and after a call, so that its geometry can be read at any time.
struct Operand {
  explicit Operand(const at::Tensor& tensor)
      : tensor(tensor),
        storage(tensor.storage().unsafeGetStorageImpl()),
        geometry(tensor),
        required_grad(tensor.requires_grad()) {}

  bool is_unmoved() const {
    return tensor.storage().unsafeGetStorageImpl() == storage && geometry.is_that_of(tensor);
  }

  at::Tensor tensor;
  const c10::StorageImpl* storage;
  Geometry geometry;
  bool required_grad;
};

void check_results(const Callee& callee, const Stack& results, Recorder& recorder) {
  for (const c10::IValue& result : results) {
    if (!result.isTensor() && !result.isTensorList() && !gives_constants(callee))
      recorder.refuse("depends on the values in a tensor");
  }
  for_each_tensor(results, [&](const at::Tensor& result) {
    const int value = recorder.value_of(result);
    if (value < 0 || (recorder.is_unwritten(value) && !has_any(callee.name, {"empty"})))
      recorder.refuse("computes outside libtorch's dispatcher");
  });
}

}  // namespace

void inspect(Call& call, Stack& stack, const std::function<bool(const at::Tensor&)>& is_outer) {
  const Callee& callee = call.callee;
  if (callee.kind == Callee::Kind::kBackward) return callee.run(callee, stack);

  Recorder recorder;
  std::vector<Operand> operands;
  for_each_tensor(stack, [&](const at::Tensor& tensor) {
    recorder.add_input(tensor, static_cast<int>(operands.size()));
    operands.emplace_back(tensor);
  });
  if (const char* obstacle = hidden_obstacle(callee)) recorder.refuse(obstacle);
  const uint64_t first_node = at::sequence_number::peek();
  recorder.record(0, callee, stack);
  call.makes_graph = at::sequence_number::peek() != first_node;

  check_results(callee, stack, recorder);
  for (const Operand& operand : operands) {
    if (!operand.is_unmoved()) recorder.refuse("changes more of a tensor than its elements");
    if (operand.tensor.requires_grad() != operand.required_grad && is_outer(operand.tensor))
      recorder.refuse("gives a graph to a tensor from outside the step");
  }
  call.obstacle = recorder.obstacle();

  // A derivative may be built from a number, as that of `pow` is, and so may a composite's other operators.
  const std::vector<Node>& nodes = recorder.program().nodes;
  if (!call.makes_graph && callee.op != nullptr && nodes.size() == 1 && nodes[0].op == *callee.op)
    call.numbers = traits_of(*callee.op).numbers;
}

at::Tensor placeholder_for(const at::Tensor& result) {
  return Geometry(result).over(c10::Storage(c10::Storage::use_byte_size_t(), result.storage().nbytes(),
                                            c10::DataPtr(nullptr, result.device())));
}

}  // namespace fulmen::capture
