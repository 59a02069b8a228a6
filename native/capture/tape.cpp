#include "capture/tape.h"

#include <bit>

#include "capture/graph.h"
#include "capture/segment.h"

namespace fulmen::capture {
namespace {

// docs/compile.md states these. A call or a node takes about a kilobyte.
constexpr int kMaxVariants = 32;
constexpr int kMaxSegments = 256;
constexpr size_t kMaxCallsAndNodes = 100'000;
constexpr int64_t kStepsPerReview = 512;

// Any tensor is like any other here. Numbers are compared by their bits, so NaN matches and -0 is not 0.
bool is_alike(const c10::IValue& a, const c10::IValue& b, bool any_number) {
  if (a.isTensor()) return b.isTensor();
  if (a.isNone()) return b.isNone();
  if (a.isInt()) return b.isInt() && (any_number || a.toInt() == b.toInt());
  if (a.isDouble()) {
    return b.isDouble() &&
           (any_number || std::bit_cast<int64_t>(a.toDouble()) == std::bit_cast<int64_t>(b.toDouble()));
  }
  if (a.isGenerator()) return b.isGenerator() && a.toGenerator() == b.toGenerator();
  if (!a.isList()) return a == b;
  const auto items_are_alike = [&](const auto& x, const auto& y) { return is_alike(x, y, any_number); };
  return b.isList() && std::ranges::equal(a.toListRef(), b.toListRef(), items_are_alike);
}

}  // namespace

Guard::Guard(const at::Tensor& input, Alias alias)
    : keys_(input.key_set()),
      device_(input.device()),
      geometry_(input),
      alias_(alias),
      requires_grad_(input.requires_grad()),
      has_history_(has_history(input)),
      is_wrapped_number_(input.unsafeGetTensorImpl()->is_wrapped_number()) {}

bool Guard::admits(const at::Tensor& input, Alias alias) const {
  return input.key_set() == keys_ && input.device() == device_ && geometry_.is_like(input) &&
         alias == alias_ && input.requires_grad() == requires_grad_ &&
         (!requires_grad_ || has_history(input) == has_history_) &&
         input.unsafeGetTensorImpl()->is_wrapped_number() == is_wrapped_number_;
}

Ending::Ending() = default;
Ending::~Ending() = default;

Call::Call(const Request& request)
    : callee(*request.callee),
      modes(request.modes),
      settings(request.settings),
      arguments(blank_out(*request.arguments)),
      operands(request.operands) {
  for (const auto& [tensor, alias] : request.inputs) inputs.emplace_back(*tensor, alias);
}

bool Call::matches(const Request& request) const {
  const auto admits = [](const Guard& guard, const Request::Input& input) {
    return guard.admits(*input.tensor, input.alias);
  };
  if (!has_callee(*request.callee) || modes != request.modes || settings != request.settings ||
      operands != request.operands || arguments.size() != request.arguments->size() ||
      !std::ranges::equal(inputs, request.inputs, admits)) {
    return false;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool any_number = std::ranges::count(numbers, static_cast<int>(i)) > 0;
    if (!is_alike(arguments[i], (*request.arguments)[i], any_number)) return false;
  }
  return true;
}

std::string Call::describe() const {
  return std::string(callee.name) + site;
}

bool Tape::start_step() {
  if (++step_ % kStepsPerReview != 0 || !std::exchange(was_full_, false)) return false;
  const size_t before = calls_.size();
  drop_unused();
  return calls_.size() < before;
}

Call* Tape::find(const Call& parent, const Request& request) const {
  for (Call* call : parent.next) {
    if (!call->matches(request)) continue;
    call->last_step = step_;
    return call;
  }
  return nullptr;
}

int Tape::count_variants(const Call& parent, const Callee& callee) {
  return static_cast<int>(
      std::ranges::count_if(parent.next, [&](const Call* call) { return call->has_callee(callee); }));
}

bool Tape::has_room(bool fits) {
  was_full_ |= !fits;
  return fits;
}

bool Tape::has_room_for(const Call& parent, const Callee& callee) {
  return has_room(count_variants(parent, callee) < kMaxVariants &&
                  calls_.size() + nodes_ < kMaxCallsAndNodes);
}

Call& Tape::add(Call& parent, std::unique_ptr<Call> call) {
  call->parent = &parent;
  call->last_step = step_;
  call->follows_graph = parent.follows_graph || call->makes_graph;
  parent.next.push_back(call.get());
  return *calls_.emplace_back(std::move(call));
}

void Tape::count_ending(Call& last, int change) {
  for (Call* call = &last; call != nullptr; call = call->parent) call->open_endings += change;
}

bool Tape::open(Call& last) {
  if (!has_room(root_.open_endings < kMaxSegments)) return false;
  last.ending.is_reached = true;
  count_ending(last, 1);
  return true;
}

void Tape::refuse(Call& last, std::string refusal) {
  Ending& ending = last.ending;
  if (ending.is_open()) count_ending(last, -1);
  if (ending.segment) nodes_ -= ending.segment->size();
  ending.segment.reset();
  ending.is_reached = true;
  ending.refusal = std::move(refusal);
}

bool Tape::store(Call& last, std::unique_ptr<Segment> segment) {
  if (!has_room(calls_.size() + nodes_ + segment->size() <= kMaxCallsAndNodes)) return false;
  nodes_ += segment->size();
  last.ending.segment = std::move(segment);
  return true;
}

// A call is used whenever one after it is, so what goes is whole subtrees.
void Tape::drop_unused() {
  const auto is_unused = [&](const auto& call) { return call->last_step < step_ - kStepsPerReview; };
  std::erase_if(root_.next, is_unused);
  for (const auto& call : calls_) {
    if (is_unused(call) && call->ending.is_reached) refuse(*call, "unused");
    std::erase_if(call->next, is_unused);
  }
  std::erase_if(calls_, is_unused);
}

}  // namespace fulmen::capture
