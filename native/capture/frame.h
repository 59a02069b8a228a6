// The tensors of the segment that a step has open: which slot each has, and who holds the placeholders.
#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/flat_hash_map.h>

#include <utility>
#include <vector>

#include "capture/segment.h"
#include "core/instance.h"

namespace fulmen::capture {

class Frame {
 public:
  explicit Frame(Instance& instance) : instance_(instance) {}

  Pending& pending() { return pending_; }

  // Where the table must note each handle that it issues, so that those of placeholders can be found.
  std::vector<Handle>& journal() { return journal_; }

  // Forgets the segment. The values that it has read stay in `pending`.
  void clear();

  bool is_result(const at::Tensor& tensor) const;
  bool is_in_input(const at::Tensor& tensor) const;

  // Gives slots to the operands of the call that is being made. Until `end_call`, each run of the pending
  // calls replaces the placeholders in `stack`.
  Request& begin_call(const Callee& callee, Stack& stack);
  void end_call() { current_ = nullptr; }

  // Whether an operand of that call has a graph from before the segment.
  bool has_outer_graph() const;

  // Adds `call` to those that are pending, and leaves its placeholders in `stack`.
  void defer(const Call& call, Stack& stack);

  // Gives slots to the results of a call that has run.
  void follow(const Stack& results);

  // The same for its first run, from which `call` gets its results' slots and placeholders.
  void follow_first(Call& call, const Stack& results);

  // Lets go of the results of the pending calls, which have run, and goes on knowing their slots.
  void follow_pending();

  // Calls `use` when the pending calls have run.
  void await_graphs(const std::vector<at::Tensor>& outputs, GraphUser use);

  // Marks the results that are still needed. Gives whether it collected.
  bool find_wanted(bool may_collect);

  // Runs the pending calls through `run`, and hands the wanted results to all who hold placeholders.
  void run_pending(c10::function_ref<void()> run);

  // After a failure, hands over the results that there are, and frees the other placeholders.
  void abandon();

 private:
  int next_slot() const { return static_cast<int>(pending_.slots.size()); }
  void add_input(const at::Tensor& tensor);
  size_t find_held();
  void publish();

  Instance& instance_;
  Pending pending_;
  ska::flat_hash_map<const c10::TensorImpl*, int> slots_;
  ska::flat_hash_map<const c10::StorageImpl*, int> storages_;  // The first input in each.
  // The results that have been computed. These keep the addresses in `slots_` from being used again.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> traced_;
  std::vector<Handle> journal_;
  std::vector<std::pair<Handle, int>> held_;
  std::vector<std::pair<std::vector<at::Tensor>, GraphUser>> graph_users_;

  // The call that is being made, and its arguments for as long as they may hold placeholders.
  Request request_{};
  Stack* current_ = nullptr;
};

}  // namespace fulmen::capture
