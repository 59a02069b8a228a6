// What a replayed backward pass owes to autograd, which it bypasses: a history for the tensors that
// JavaScript keeps, and a call of the hooks that wait for gradients.
#pragma once

#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "capture/boxed.h"

namespace torch::autograd {
struct Node;
}

namespace fulmen::capture {

using GraphNode = std::shared_ptr<torch::autograd::Node>;

// The node that made `tensor`. Unlike `grad_fn()`, it never rebuilds that of a view.
GraphNode node_of(const at::Tensor& tensor);

// Whether gradients may flow through `tensor` to others.
bool has_history(const at::Tensor& tensor);

// Whether a backward pass that reaches `leaf` would call JavaScript.
bool has_hooks(const at::Tensor& leaf);

// Whether the graph of `output` leads to any of `leaves`.
bool leads_to(const at::Tensor& output, const std::vector<at::Tensor>& leaves);

// A tensor's graph once the backward pass is over.
struct History {
  // Whether another pass could run through it. Only autograd can make such a graph.
  bool is_usable;
  std::string name;
  std::vector<bool> leaves;  // Which ones it leads to.
};

// While one lives, it learns which of autograd's nodes save tensors, and so cannot run twice.
class SavingNodes {
 public:
  SavingNodes();
  ~SavingNodes();
  SavingNodes(const SavingNodes&) = delete;
  SavingNodes& operator=(const SavingNodes&) = delete;

  std::unordered_set<uint64_t> sequence_numbers;
};

// The history that each of `nodes` will have after the backward pass from the first. A null node has none.
std::vector<std::shared_ptr<const History>> histories_of(const std::vector<GraphNode>& nodes,
                                                         const std::vector<at::Tensor>& leaves,
                                                         const SavingNodes& saving);

// Gives `tensor` a node in place of its spent graph. A pass that needs the node fails, as it would in the
// graph.
void attach_spent_graph(const at::Tensor& tensor, std::shared_ptr<const History> history,
                        std::shared_ptr<const std::vector<at::Tensor>> leaves);

// While one lives, a backward pass does not call the native hooks, such as DDP's, that follow these leaves.
class MutedAccumulators {
 public:
  explicit MutedAccumulators(const std::vector<at::Tensor>& leaves);
  ~MutedAccumulators();
  MutedAccumulators(const MutedAccumulators&) = delete;
  MutedAccumulators& operator=(const MutedAccumulators&) = delete;

 private:
  struct Muted;
  std::vector<Muted> muted_;
};

// Calls those hooks for the leaves that a pass has `reached`, as that pass would have.
void notify_accumulators(const std::vector<at::Tensor>& leaves, const std::vector<bool>& reached);

}  // namespace fulmen::capture
