// Lets a full collection free cycles that pass through libtorch, such as a tensor whose hook refers to it.
//
// libtorch holds a hook strongly, and V8 cannot see that only a tensor's handle keeps it there. So for the
// length of a collection the graphs are mirrored in JavaScript arrays, each tensor's object holds its part of
// the mirror, and libtorch holds the callbacks weakly.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include <unordered_map>
#include <variant>

#include "core/exports.h"

namespace fulmen {
namespace {

using torch::autograd::Node;

// Gives each tensor and node an array of all that it keeps alive: other such arrays, and callbacks.
class Mirror {
 public:
  Mirror(Napi::Env env, CallbackHome& home) : env_(env), home_(home) {
    for (const auto& [callback, holder] : home.holders()) {
      if (holder.leaf != nullptr) of_leaves_.emplace(holder.leaf, callback);
      for (uint64_t node = holder.first_node; node < holder.end_node; ++node)
        of_nodes_.emplace(node, callback);
    }
  }

  Napi::Array of(const at::Tensor& tensor) {
    const Napi::Array array = array_for(tensor.unsafeGetTensorImpl(), tensor);
    // A list and not recursion, because a graph can be deeper than the stack.
    while (!unfilled_.empty()) {
      const auto [vertex, target] = std::move(unfilled_.back());
      unfilled_.pop_back();
      std::visit([&, target = target](const auto& each) { fill(target, each); }, vertex);
    }
    return array;
  }

 private:
  using Vertex = std::variant<at::Tensor, Node*>;

  Napi::Array array_for(const void* address, Vertex vertex) {
    const auto [entry, is_new] = arrays_.try_emplace(address);
    if (is_new) unfilled_.emplace_back(std::move(vertex), entry->second = Napi::Array::New(env_));
    return entry->second;
  }

  void link(Napi::Array array, const at::Tensor& tensor) {
    if (tensor.defined()) array.Set(array.Length(), array_for(tensor.unsafeGetTensorImpl(), tensor));
  }

  void link(Napi::Array array, Node* node) {
    if (node != nullptr) array.Set(array.Length(), array_for(node, node));
  }

  template <typename Callbacks, typename Key>
  void link_callbacks(Napi::Array array, const Callbacks& callbacks, Key key) {
    for (auto [entry, end] = callbacks.equal_range(key); entry != end; ++entry) {
      if (napi_value function = home_.weaken(entry->second)) array.Set(array.Length(), function);
    }
  }

  // Reads the fields themselves, because `grad_fn()` may rebuild a view's node, or throw.
  void fill(Napi::Array array, const at::Tensor& tensor) {
    const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
    if (meta == nullptr) return;
    link_callbacks(array, of_leaves_, tensor.unsafeGetTensorImpl());
    link(array, meta->grad_fn_.get());
    link(array, meta->grad_);
    if (tensor.is_view()) link(array, at::Tensor(tensor._base()));
  }

  void fill(Napi::Array array, Node* node) {
    link_callbacks(array, of_nodes_, node->sequence_nr());
    for (const auto& edge : node->next_edges()) link(array, edge.function.get());
    if (auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node)) link(array, leaf->variable);
  }

  Napi::Env env_;
  CallbackHome& home_;
  std::unordered_multimap<const void*, napi_ref> of_leaves_;
  std::unordered_multimap<uint64_t, napi_ref> of_nodes_;
  std::unordered_map<const void*, Napi::Array> arrays_;
  std::vector<std::pair<Vertex, Napi::Array>> unfilled_;
};

// Gives `[owner, mirror]` pairs for a WeakMap. A callback that no handle leads to stays strong.
std::vector<std::vector<Napi::Value>> weaken_callbacks(Napi::Env env) {
  const Instance& instance = Instance::of(env);
  // A backward pass that is running holds its graph without a handle.
  if (instance.callbacks->holders().empty() || torch::autograd::get_current_graph_task_id() != -1) return {};

  Mirror mirror(env, *instance.callbacks);
  Napi::Array held_by_scopes = Napi::Array::New(env);
  std::vector<std::vector<Napi::Value>> pairs{{env.Global(), held_by_scopes}};
  instance.tensors.for_each([&](const at::Tensor& tensor, napi_value owner) {
    if (torch::autograd::impl::get_autograd_meta(tensor) == nullptr) return;
    if (owner == nullptr) {
      held_by_scopes.Set(held_by_scopes.Length(), mirror.of(tensor));
    } else {
      pairs.push_back({Napi::Value(env, owner), mirror.of(tensor)});
    }
  });
  return pairs;
}

}  // namespace

void export_cycles(Exports& exports) {
  exports.unordered("weakenCallbacks", [](Napi::Env env) { return weaken_callbacks(env); });
  exports.unordered("strengthenCallbacks", [](Napi::Env env) { Instance::of(env).callbacks->strengthen(); });
}

}  // namespace fulmen
