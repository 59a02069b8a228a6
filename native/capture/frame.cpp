#include "capture/frame.h"

#include "capture/inspection.h"
#include "capture/recorder.h"
#include "core/collector.h"

namespace fulmen::capture {
namespace {

// Placeholders for this much are worth a minor collection, which finds those that JavaScript has dropped.
constexpr size_t kBytesWorthCollecting = size_t{4} << 20;

}  // namespace

void Frame::clear() {
  current_ = nullptr;
  pending_.calls.clear();
  pending_.arguments.clear();
  pending_.slots.clear();
  pending_.tensors.clear();
  pending_.leaves.clear();
  if (!slots_.empty()) slots_.clear();
  if (!storages_.empty()) storages_.clear();
  traced_.clear();
  journal_.clear();
  graph_users_.clear();
}

bool Frame::is_result(const at::Tensor& tensor) const {
  const auto found = slots_.find(tensor.unsafeGetTensorImpl());
  return found != slots_.end() && !pending_.slots[found->second].is_input;
}

bool Frame::is_in_input(const at::Tensor& tensor) const {
  return tensor.has_storage() && storages_.count(tensor.storage().unsafeGetStorageImpl()) > 0;
}

Request& Frame::begin_call(const Callee& callee, Stack& stack) {
  request_.callee = &callee;
  request_.modes = Modes::current();
  request_.arguments = current_ = &stack;
  request_.operands.clear();
  request_.inputs.clear();
  for_each_tensor(stack, [&](const at::Tensor& tensor) {
    const auto [entry, is_new] = slots_.emplace(tensor.unsafeGetTensorImpl(), next_slot());
    request_.operands.push_back(entry->second);
    if (is_new) add_input(tensor);
  });
  return request_;
}

void Frame::add_input(const at::Tensor& tensor) {
  Alias alias{next_slot(), 0};
  if (is_plain(tensor)) {
    alias.slot = storages_.emplace(tensor.storage().unsafeGetStorageImpl(), alias.slot).first->second;
    if (alias.slot != next_slot())
      alias.distance = byte_offset(tensor) - byte_offset(pending_.tensors[alias.slot]);
  }
  request_.inputs.push_back({&tensor, alias});
  pending_.slots.push_back({.is_input = true, .is_placeholder = false});
  pending_.tensors.push_back(tensor);
  if (tensor.requires_grad() && !has_history(tensor)) pending_.leaves.push_back(tensor);
}

bool Frame::has_outer_graph() const {
  return std::ranges::any_of(request_.operands, [&](int slot) {
    return pending_.slots[slot].is_input && has_history(pending_.tensors[slot]);
  });
}

void Frame::defer(const Call& call, Stack& stack) {
  pending_.calls.push_back(&call);
  pending_.arguments.push_back(std::move(stack));
  for (const at::Tensor& placeholder : call.placeholders) {
    slots_.emplace(placeholder.unsafeGetTensorImpl(), next_slot());
    pending_.slots.push_back({.is_input = false, .is_placeholder = true});
    pending_.tensors.push_back(placeholder);
  }
  stack = fill_in(call.results, call.result_slots, pending_.tensors);
}

void Frame::follow(const Stack& results) {
  for_each_tensor(results, [&](const at::Tensor& result) {
    if (!slots_.emplace(result.unsafeGetTensorImpl(), next_slot()).second) return;
    pending_.slots.push_back({.is_input = false, .is_placeholder = false});
    pending_.tensors.emplace_back();
    traced_.emplace_back(result.getIntrusivePtr());
  });
}

void Frame::follow_first(Call& call, const Stack& results) {
  const int first = next_slot();
  follow(results);
  if (call.callee.kind != Callee::Kind::kRead) call.results = blank_out(results);
  for_each_tensor(results, [&](const at::Tensor& result) {
    const int slot = call.result_slots.emplace_back(slots_.at(result.unsafeGetTensorImpl()));
    if (slot == first + std::ssize(call.placeholders)) call.placeholders.push_back(placeholder_for(result));
  });
}

void Frame::follow_pending() {
  for (int slot = 0; slot < next_slot(); ++slot) {
    at::Tensor& tensor = pending_.tensors[slot];
    if (pending_.slots[slot].is_input || !tensor.defined()) continue;
    slots_.emplace(tensor.unsafeGetTensorImpl(), slot);
    traced_.emplace_back(std::exchange(tensor, {}).getIntrusivePtr());
  }
}

void Frame::await_graphs(const std::vector<at::Tensor>& outputs, GraphUser use) {
  graph_users_.emplace_back(outputs, std::move(use));
}

void Frame::run_pending(c10::function_ref<void()> run) {
  const Immediately immediately(instance_);
  run();
  publish();
  if (current_ != nullptr) *current_ = fill_in(*current_, request_.operands, pending_.tensors);
  for (auto& [outputs, use] : std::exchange(graph_users_, {})) {
    for (at::Tensor& output : outputs) {
      if (is_result(output)) output = pending_.tensors[slots_.at(output.unsafeGetTensorImpl())];
    }
    connect_graphs(outputs);
    use(outputs);
  }
}

// Finds the handles of placeholders, and gives the bytes that they stand for.
size_t Frame::find_held() {
  size_t bytes = 0;
  held_.clear();
  for (const Handle handle : journal_) {
    const at::Tensor* tensor = instance_.tensors.place_of(handle);
    if (tensor == nullptr) continue;
    const auto found = slots_.find(tensor->unsafeGetTensorImpl());
    if (found == slots_.end() || !pending_.slots[found->second].is_placeholder) continue;
    held_.emplace_back(handle, found->second);
    bytes += tensor->storage().nbytes();
  }
  return bytes;
}

bool Frame::find_wanted(bool may_collect) {
  const bool collects = find_held() >= kBytesWorthCollecting && may_collect;
  if (collects) {
    collect_young(instance_.env);
    find_held();
  }
  for (Pending::Slot& slot : pending_.slots) slot.is_wanted = false;
  const auto want = [&](int slot) { pending_.slots[slot].is_wanted = true; };
  for (const auto& [handle, slot] : held_) want(slot);
  for (const auto& [outputs, use] : graph_users_) {
    for (const at::Tensor& output : outputs) {
      if (is_result(output)) want(slots_.at(output.unsafeGetTensorImpl()));
    }
  }
  if (current_ != nullptr) std::ranges::for_each(request_.operands, want);
  if (pending_.ends_with_backward()) want(pending_.calls.back()->operands[0]);
  return collects;
}

void Frame::abandon() {
  if (held_.empty()) find_held();
  publish();
}

// A placeholder whose call has failed, or came after one that did, is freed.
void Frame::publish() {
  for (const auto& [handle, slot] : held_) {
    at::Tensor* place = instance_.tensors.place_of(handle);
    if (place == nullptr) continue;
    if (pending_.slots[slot].is_placeholder) {
      instance_.tensors.release(handle);
    } else {
      *place = pending_.tensors[slot];
    }
  }
  held_.clear();
  journal_.clear();
}

}  // namespace fulmen::capture
