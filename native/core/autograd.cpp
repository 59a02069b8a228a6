// A tensor's place in the graph: its gradient, its hooks, and the backward pass.
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <map>

#include "capture/calls.h"
#include "core/collector.h"
#include "core/exports.h"
#include "core/gradients.h"

namespace fulmen {
namespace {

using Tensor = const at::Tensor&;
using Tensors = const std::vector<at::Tensor>&;

// libtorch gives a leaf room for one such hook, so this one holds all of JavaScript's.
class AccumulateHooks final : public torch::autograd::PostAccumulateGradHook {
 public:
  static AccumulateHooks& of(Tensor leaf) {
    TORCH_CHECK(leaf.requires_grad() && leaf.is_leaf(),
                "registerPostAccumulateGradHook: the tensor must be a leaf that requires grad.");
    auto& hooks = torch::autograd::impl::post_acc_grad_hooks(leaf);
    if (!hooks) hooks = std::make_unique<AccumulateHooks>();
    return dynamic_cast<AccumulateHooks&>(*hooks);
  }

  int64_t add(const Callback& hook) { return hooks_.emplace(next_id_++, hook).first->first; }
  void remove(int64_t id) { hooks_.erase(id); }

  void operator()(const at::Tensor& /*leaf*/) override {
    const auto snapshot = hooks_;  // A hook may remove itself.
    for (const auto& [id, hook] : snapshot) invoke<void>(hook);
  }

 private:
  std::map<int64_t, Callback> hooks_;
  int64_t next_id_ = 0;
};

void check_matches(const char* what, Tensor gradient, Tensor tensor) {
  TORCH_CHECK(gradient.sizes() == tensor.sizes() && gradient.scalar_type() == tensor.scalar_type() &&
                  gradient.device() == tensor.device(),
              what, " must be ", tensor.scalar_type(), tensor.sizes(), " on ", tensor.device(), ", but is ",
              gradient.scalar_type(), gradient.sizes(), " on ", gradient.device(), ".");
}

// A leaf holds its own hooks. Those of any other tensor are held by the node that made it.
Holder holder_of_hooks(Tensor tensor) {
  if (tensor.is_leaf()) return {.leaf = tensor.unsafeGetTensorImpl()};
  const uint64_t node = tensor.grad_fn()->sequence_nr();
  return {.first_node = node, .end_node = node + 1};
}

// Removal switches the hook off instead of going through the tensor, which may have been freed by then.
class GradHook {
 public:
  explicit GradHook(const Callback& callback) : callback_(callback) {}

  void remove() { callback_.reset(); }

  // An undefined result leaves the gradient as it is.
  at::Tensor operator()(Tensor gradient) const {
    if (!callback_ || !gradient.defined()) return {};
    const Callback running = *callback_;  // A hook may remove itself.
    const auto replacement = invoke<std::optional<at::Tensor>>(running, gradient);
    if (replacement) check_matches("The gradient that a hook returns", *replacement, gradient);
    return replacement.value_or(at::Tensor());
  }

 private:
  std::optional<Callback> callback_;
};

}  // namespace

template <>
struct Convert<std::weak_ptr<GradHook>> : ConvertOpaque<std::weak_ptr<GradHook>, 0x52e7a0c9d14b83f6> {};

namespace {

using capture::Callee;
using capture::Stack;

void ask_requires_grad(const Callee& /*callee*/, Stack& stack) {
  stack[0] = stack[0].toTensor().requires_grad();
}

void ask_is_leaf(const Callee& /*callee*/, Stack& stack) {
  stack[0] = stack[0].toTensor().is_leaf();
}

void mark_changed(const Callee& /*callee*/, Stack& stack) {
  for (const c10::IValue& tensor : stack) tensor.toTensor().unsafeGetTensorImpl()->bump_version();
  stack.clear();
}

void run_backward(const Callee& /*callee*/, Stack& stack) {
  torch::autograd::backward({stack[0].toTensor()});
  stack.clear();
}

constexpr Callee kRequiresGrad{"requiresGrad", ask_requires_grad, Callee::Kind::kDescribes};
constexpr Callee kIsLeaf{"isLeaf", ask_is_leaf, Callee::Kind::kDescribes};
constexpr Callee kMarkChanged{"markChanged", mark_changed};
constexpr Callee kBackward{"backward", run_backward, Callee::Kind::kBackward};

// A placeholder has no history, so a question about that is one more call of the compiled step.
bool ask(const Callee& question, Tensor tensor, Napi::Env env) {
  Stack stack{tensor};
  if (capture::is_deferred(Instance::of(env), tensor)) {
    capture::call(Instance::of(env), question, stack);
  } else {
    question.run(question, stack);
  }
  return stack[0].toBool();
}

void export_gradients(Exports& exports) {
  exports.unordered("requiresGrad",
                    [](Tensor tensor, Napi::Env env) { return ask(kRequiresGrad, tensor, env); });
  exports.function("setRequiresGrad", [](Tensor tensor, bool required) {
    TORCH_CHECK(
        tensor.is_leaf() || required,
        "requiresGrad can only be switched off on a leaf. For a result without its graph, use detach().");
    tensor.set_requires_grad(required);
  });
  exports.unordered("isLeaf", [](Tensor tensor, Napi::Env env) { return ask(kIsLeaf, tensor, env); });
  exports.function("gradFnName", [](Tensor tensor) {
    return tensor.grad_fn() ? std::optional(tensor.grad_fn()->name()) : std::nullopt;
  });
  exports.unordered("data", [](Handle handle, Napi::Env env) {
    return capture::made(Instance::of(env), handle, "Tensor.data").variable_data();
  });
  exports.function("setData", [](Tensor tensor, Tensor data) { tensor.set_data(data); });
  exports.unordered("markChanged", [](Tensors tensors, Napi::Env env) {
    Stack stack(tensors.begin(), tensors.end());
    capture::call(Instance::of(env), kMarkChanged, stack);
  });

  // Gives the object that owns `known` if it is alive and still the gradient, and otherwise a new handle.
  exports.unordered("grad", [](Handle handle, Handle known, Napi::Env env) {
    const at::Tensor tensor = capture::made(Instance::of(env), handle, "Tensor.grad");
    const TensorTable& tensors = Instance::of(env).tensors;
    const at::Tensor& gradient = tensor.grad();
    napi_value owner = tensors.owner_of(known);
    if (owner != nullptr && gradient.is_same(tensors.get(known))) return Napi::Value(env, owner);
    return write(env, gradient);
  });
  // A backward pass is never left pending, so no call that has been put off looks at a `grad`.
  exports.unordered("setGrad", [](Handle handle, std::optional<Handle> assigned, Napi::Env env) {
    const at::Tensor tensor = capture::made(Instance::of(env), handle, "Tensor.grad");
    const at::Tensor gradient =
        assigned ? capture::made(Instance::of(env), *assigned, "Tensor.grad") : at::Tensor();
    if (assigned) {
      TORCH_CHECK(!gradient.is_same(tensor), "A tensor cannot be its own gradient.");
      check_matches("An assigned gradient", gradient, tensor);
    }
    tensor.mutable_grad() = gradient;
  });
}

void export_hooks(Exports& exports) {
  exports.function("addGradHook", [](Tensor tensor, const Callback& callback) {
    const auto hook = std::make_shared<GradHook>(callback);
    tensor.register_hook([hook](Tensor gradient) { return (*hook)(gradient); });
    callback.set_holder(holder_of_hooks(tensor));
    return std::weak_ptr(hook);
  });
  exports.function("removeGradHook", [](const std::weak_ptr<GradHook>& reference) {
    if (const auto hook = reference.lock()) hook->remove();
  });
  exports.function("addAccumulateHook", [](Tensor leaf, const Callback& hook) {
    hook.set_holder(holder_of_hooks(leaf));
    return AccumulateHooks::of(leaf).add(hook);
  });
  exports.function("removeAccumulateHook", [](Tensor leaf, int64_t id) {
    if (auto* hooks =
            dynamic_cast<AccumulateHooks*>(torch::autograd::impl::post_acc_grad_hooks(leaf).get())) {
      hooks->remove(id);
    }
  });
}

}  // namespace

void export_autograd(Exports& exports) {
  export_gradients(exports);
  export_hooks(exports);
  exports.function("backward", [](Tensors outputs, const Gradients& gradients, bool retain_graph,
                                  bool create_graph, Tensors inputs, Napi::Env env) {
    const RetryWhenOutOfMemory retry(env);
    if (!inputs.empty()) capture::connect_graphs(outputs);
    torch::autograd::backward(outputs, to_tensors(gradients), retain_graph, create_graph, inputs);
  });
  // `backward` from one output with no options, which is the kind that can be compiled.
  exports.unordered("plainBackward", [](Tensor output, Napi::Env env) {
    Stack stack{output};
    capture::call(Instance::of(env), kBackward, stack);
  });
  exports.function("gradients", [](Tensors outputs, Tensors inputs, const Gradients& gradients,
                                   bool retain_graph, bool create_graph, bool allow_unused, Napi::Env env) {
    const RetryWhenOutOfMemory retry(env);
    capture::connect_graphs(outputs);
    return torch::autograd::grad(outputs, inputs, to_tensors(gradients), retain_graph, create_graph,
                                 allow_unused);
  });
}

}  // namespace fulmen
