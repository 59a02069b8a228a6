#include "capture/graph.h"

#include <ATen/ScalarOps.h>
#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/autograd/variable.h>

#include <atomic>
#include <unordered_map>

#include "capture/calls.h"

namespace fulmen::capture {
namespace {

namespace autograd = torch::autograd;

// A `shared_ptr` or an `intrusive_ptr`, by the version of libtorch.
using NodePointer = decltype(autograd::Edge::function);

thread_local SavingNodes* current_saving_nodes = nullptr;

template <typename T, typename Pointer = NodePointer, typename... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<T>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
  }
}

void set_node(const at::Tensor& tensor, NodePointer node) {
  const uint32_t input = node->add_input_metadata(tensor);
  autograd::impl::set_gradient_edge(tensor, {std::move(node), input});
}

// Its edges are made only when something follows them, because a step may leave many such nodes.
class SpentGraph final : public autograd::Node {
 public:
  SpentGraph(std::shared_ptr<const History> history, std::shared_ptr<const std::vector<at::Tensor>> leaves)
      : history_(std::move(history)), leaves_(std::move(leaves)) {
    topological_nr_ = 1;  // Above that of a leaf, which it may come to lead to.
    ++count;
  }
  ~SpentGraph() override { --count; }

  std::string name() const override { return history_->name; }

  void connect() {
    if (!next_edges_.empty()) return;
    for (size_t i = 0; i < leaves_->size(); ++i) {
      if (history_->leaves[i]) next_edges_.push_back(autograd::impl::gradient_edge((*leaves_)[i]));
    }
  }

  static inline std::atomic<int64_t> count = 0;

 private:
  autograd::variable_list apply(autograd::variable_list&& /*gradients*/) override {
    TORCH_CHECK(false, autograd::ERR_BACKWARD_TWICE);
  }

  std::shared_ptr<const History> history_;
  std::shared_ptr<const std::vector<at::Tensor>> leaves_;
};

// Leads to leaves, and adds nothing to their gradients.
class NoGradients final : public autograd::Node {
 public:
  explicit NoGradients(autograd::edge_list&& edges) : autograd::Node(std::move(edges)) {}

 private:
  autograd::variable_list apply(autograd::variable_list&& /*gradients*/) override {
    return autograd::variable_list(num_outputs());
  }
};

// Calls `visit` on each node that `root` leads to and that is not yet `seen`, after those that it leads to.
template <typename Visit>
void visit_graph(autograd::Node* root, std::unordered_set<const autograd::Node*>& seen, const Visit& visit) {
  // A list and not recursion, because a graph can be deeper than the stack.
  std::vector<std::pair<autograd::Node*, size_t>> path;
  const auto enter = [&](autograd::Node* node) {
    if (node != nullptr && seen.insert(node).second) path.emplace_back(node, 0);
  };
  for (enter(root); !path.empty();) {
    auto& [node, edge] = path.back();
    if (edge < node->num_outputs()) {
      enter(node->next_edge(edge++).function.get());
    } else {
      visit(node);
      path.pop_back();
    }
  }
}

// What is below one node.
struct Reach {
  bool has_run = false;
  bool has_spent = false;      // A node that has lost what it saved.
  bool has_free_path = false;  // A leaf, by way of no such node.
  std::vector<bool> leaves;
};

}  // namespace

GraphNode node_of(const at::Tensor& tensor) {
  const auto* meta = autograd::impl::get_autograd_meta(tensor);
  if (meta == nullptr || !meta->grad_fn_) return nullptr;
  return {std::make_shared<NodePointer>(meta->grad_fn_), meta->grad_fn_.get()};
}

bool has_history(const at::Tensor& tensor) {
  return tensor.requires_grad() && (autograd::impl::grad_fn_unsafe(tensor) != nullptr || tensor.is_view());
}

bool has_hooks(const at::Tensor& leaf) {
  return !autograd::impl::hooks(leaf).empty() || autograd::impl::post_acc_grad_hooks(leaf) != nullptr;
}

bool leads_to(const at::Tensor& output, const std::vector<at::Tensor>& leaves) {
  std::unordered_set<const autograd::Node*> seen;
  visit_graph(output.grad_fn().get(), seen, [](const autograd::Node* /*node*/) {});
  return std::ranges::any_of(leaves, [&](const at::Tensor& leaf) {
    return seen.contains(autograd::impl::try_get_grad_accumulator(leaf).get());
  });
}

SavingNodes::SavingNodes() {
  current_saving_nodes = this;
}

SavingNodes::~SavingNodes() {
  current_saving_nodes = nullptr;
}

void note_saved_tensor() {
  if (current_saving_nodes != nullptr)
    current_saving_nodes->sequence_numbers.insert(at::sequence_number::peek() - 1);
}

std::vector<std::shared_ptr<const History>> histories_of(const std::vector<GraphNode>& nodes,
                                                         const std::vector<at::Tensor>& leaves,
                                                         const SavingNodes& saving) {
  std::unordered_set<const autograd::Node*> seen;
  std::unordered_map<const autograd::Node*, Reach> reaches;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const NodePointer accumulator = autograd::impl::try_get_grad_accumulator(leaves[i]);
    if (!accumulator) continue;
    seen.insert(accumulator.get());
    Reach& reach =
        reaches[accumulator.get()] = {.has_free_path = true, .leaves = std::vector<bool>(leaves.size())};
    reach.leaves[i] = true;
  }

  std::vector<std::shared_ptr<const History>> histories;
  for (const GraphNode& root : nodes) {
    visit_graph(root.get(), seen, [&](const autograd::Node* node) {
      Reach reach{.has_run = histories.empty(), .leaves = std::vector<bool>(leaves.size())};
      for (const autograd::Edge& edge : node->next_edges()) {
        if (!edge.is_valid()) continue;
        const Reach& below = reaches.at(edge.function.get());
        reach.has_spent |= below.has_spent;
        reach.has_free_path |= below.has_free_path;
        for (size_t i = 0; i < leaves.size(); ++i) reach.leaves[i] = reach.leaves[i] || below.leaves[i];
      }
      if (reach.has_run && saving.sequence_numbers.contains(node->sequence_nr())) {
        reach.has_spent = true;
        reach.has_free_path = false;
      }
      reaches.emplace(node, std::move(reach));
    });
    if (!root) {
      histories.emplace_back();
      continue;
    }
    // A branch that has yet to run may be asked for the gradients of its own leaves alone.
    const Reach& reach = reaches.at(root.get());
    const bool is_usable = !reach.has_spent || (!reach.has_run && reach.has_free_path);
    histories.push_back(std::make_shared<const History>(History{is_usable, root->name(), reach.leaves}));
  }
  return histories;
}

void attach_spent_graph(const at::Tensor& tensor, std::shared_ptr<const History> history,
                        std::shared_ptr<const std::vector<at::Tensor>> leaves) {
  set_node(tensor, make_node<SpentGraph>(std::move(history), std::move(leaves)));
}

void connect_graphs(const std::vector<at::Tensor>& outputs) {
  if (SpentGraph::count == 0) return;
  std::unordered_set<const autograd::Node*> seen;
  for (const at::Tensor& output : outputs) {
    visit_graph(output.grad_fn().get(), seen, [](autograd::Node* node) {
      if (auto* spent = dynamic_cast<SpentGraph*>(node)) spent->connect();
    });
  }
}

struct MutedAccumulators::Muted {
  NodePointer accumulator;
  std::vector<std::unique_ptr<autograd::FunctionPostHook>> hooks;
};

MutedAccumulators::MutedAccumulators(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    if (const NodePointer accumulator = autograd::impl::try_get_grad_accumulator(leaf))
      muted_.push_back({accumulator, std::exchange(accumulator->post_hooks(), {})});
  }
}

MutedAccumulators::~MutedAccumulators() {
  for (Muted& muted : muted_) muted.accumulator->post_hooks() = std::move(muted.hooks);
}

void notify_accumulators(const std::vector<at::Tensor>& leaves, const std::vector<bool>& reached) {
  autograd::edge_list edges;
  for (size_t i = 0; i < leaves.size(); ++i) {
    NodePointer accumulator =
        reached[i] ? autograd::impl::try_get_grad_accumulator(leaves[i]) : NodePointer();
    if (accumulator && !accumulator->post_hooks().empty()) edges.emplace_back(std::move(accumulator), 0);
  }
  if (edges.empty()) return;
  const at::Tensor root = c10::scalar_to_tensor(0.0);
  set_node(root, make_node<NoGradients>(std::move(edges)));
  autograd::backward({root});
}

}  // namespace fulmen::capture
