// Graph nodes whose backward pass is JavaScript. The forward pass has already run when one is made.
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "core/exports.h"
#include "core/gradients.h"

namespace fulmen {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Lets a node's context hold a callback.
struct Capsule final : torch::CustomClassHolder {
  explicit Capsule(Callback backward) : backward(std::move(backward)) {}

  Callback backward;
};

// What the forward pass produced, and what it asked of its context.
struct Record {
  variable_list outputs;
  variable_list saved;
  variable_list dirty;
  variable_list non_differentiable;
  bool materialize_grads;
  Callback backward;
};

struct CustomFunction : torch::autograd::Function<CustomFunction> {
  static variable_list forward(AutogradContext* context, at::TensorList /*inputs*/, const Record* record) {
    context->save_for_backward(record->saved);
    context->mark_dirty(record->dirty);
    context->mark_non_differentiable(record->non_differentiable);
    context->set_materialize_grads(record->materialize_grads);
    context->saved_data["backward"] =
        c10::IValue::make_capsule(c10::make_intrusive<Capsule>(record->backward));
    return record->outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& output_gradients) {
    const variable_list saved = context->get_saved_variables();  // Throws if an earlier pass freed the graph.
    const auto capsule =
        c10::static_intrusive_pointer_cast<Capsule>(context->saved_data["backward"].toCapsule());
    // The callback holds whatever `forward` stored in its context, so it goes when saved tensors do.
    if (!torch::autograd::get_current_graph_task_keep_graph()) context->saved_data.clear();
    variable_list gradients = to_tensors(invoke<Gradients>(capsule->backward, output_gradients, saved));
    gradients.emplace_back();  // For `record`, which libtorch counts as an input.
    return gradients;
  }
};

void export_custom_functions(Exports& exports) {
  exports.function("recordFunction", [](const variable_list& inputs, const variable_list& outputs,
                                        const Gradients& saved, const variable_list& dirty,
                                        const variable_list& non_differentiable, bool materialize_grads,
                                        const Callback& backward) {
    const Record record{outputs, to_tensors(saved), dirty, non_differentiable, materialize_grads, backward};
    const uint64_t first_node = at::sequence_number::peek();
    variable_list recorded = CustomFunction::apply(at::TensorList(inputs), &record);
    backward.set_holder({.first_node = first_node, .end_node = at::sequence_number::peek()});
    return recorded;
  });
}

}  // namespace fulmen
