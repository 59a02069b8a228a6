#include "capture/interception.h"

#include <torch/library.h>

#include <string_view>
#include <unordered_map>

#include "core/schemas.h"

namespace fulmen::capture {
namespace {

using c10::DispatchKey;

thread_local Observer* current_observer = nullptr;
thread_local bool uses_own_kernels = false;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

std::string_view bare_name(const c10::OperatorHandle& op) {
  const std::string_view name = op.schema().name();
  return name.substr(name.rfind(':') + 1);
}

Traits::Role role_of(const c10::OperatorHandle& op) {
  using enum Traits::Role;
  const std::string_view name = bare_name(op);
  const auto has = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  // Its parts read the classes on the host, only to check them.
  if (name == "one_hot") return kComputes;
  if (has(DispatchKey::CompositeImplicitAutograd) && !has(DispatchKey::CPU)) return kDecomposes;
  if (op.hasTag(at::Tag::inplace_view)) return kReshapes;
  if (is_among(name, {"is_same_size", "_fused_sdp_choice", "_has_same_storage_numel"})) return kDescribes;
  const bool is_empty = name.starts_with("empty") || name.starts_with("new_empty");
  return is_empty && !op.schema().is_mutable() ? kAllocates : kComputes;
}

bool depends_on_elements(const c10::OperatorHandle& op) {
  const std::string_view name = bare_name(op);
  // A program may catch what `_linalg_check_errors` throws, and `_lazy_clone` shares memory unseen.
  return op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape) ||
         has_any(name, {"unique"}) ||
         is_among(name, {"nonzero", "masked_select", "bincount", "_linalg_check_errors", "_lazy_clone"});
}

std::vector<int> numbers_of(const c10::OperatorHandle& op) {
  const std::string_view name = bare_name(op);
  const auto& arguments = op.schema().arguments();
  const bool is_in_place =
      op.schema().is_mutable() && std::ranges::none_of(arguments, &c10::Argument::is_out);
  const bool keeps_shape = is_in_place || op.hasTag(at::Tag::pointwise) || name.starts_with("_foreach_") ||
                           is_among(name, {"full", "full_like", "new_full", "scalar_tensor", "masked_fill",
                                           "normal", "bernoulli"});
  std::vector<int> positions;
  // A polynomial's degree has a precondition, which a replay would skip.
  if (!keeps_shape || has_any(name, {"_polynomial_"})) return positions;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (holds_numbers(arguments[i].type())) positions.push_back(static_cast<int>(i));
  }
  return positions;
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kInterception);
  const Traits& traits = traits_of(op);
  if (traits.role == Traits::Role::kDecomposes) return op.redispatchBoxed(keys, stack);
  // What a kernel calls is its own affair.
  const c10::impl::ExcludeDispatchKeyGuard outermost_only(kInterception);
  if (current_observer != nullptr) return current_observer->observe(op, traits, keys, *stack);
  run_operator(op, traits, keys, *stack);
}

void register_interception() {
  [[maybe_unused]] static const bool is_registered = [] {
    auto* all = new torch::Library(torch::Library::IMPL, "_", kInterception, __FILE__, __LINE__);
    all->fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
    // Views have neither nodes nor kernels, so the commonest are spared the cost of boxing.
    auto* views = new torch::Library(torch::Library::IMPL, "aten", kInterception, __FILE__, __LINE__);
    for (const char* name :
         {"_reshape_alias", "_unsafe_view", "alias", "as_strided", "detach", "expand", "permute",
          "select.int", "slice.Tensor", "t", "transpose.int", "unsqueeze", "view"})
      views->impl(name, torch::CppFunction::makeFallthrough());
    return true;
  }();
}

}  // namespace

const Traits& traits_of(const c10::OperatorHandle& op) {
  static thread_local std::unordered_map<c10::OperatorHandle, Traits> known;
  if (const auto found = known.find(op); found != known.end()) return found->second;
  const std::string_view name = bare_name(op);
  const Traits traits{.role = role_of(op),
                      .depends_on_elements = depends_on_elements(op),
                      .ignores_elements = name.ends_with("_like") || name.starts_with("new_"),
                      .numbers = numbers_of(op),
                      .kernel = kernels::find(op)};
  return known.emplace(op, traits).first->second;
}

std::optional<c10::OperatorHandle> out_overload_of(const c10::OperatorHandle& op) {
  // These two kernels are the mark of a structured operator, whose overloads are generated around one
  // function.
  if (!op.hasKernelForDispatchKey(DispatchKey::CPU) ||
      !op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) ||
      op.schema().is_mutable()) {
    return std::nullopt;
  }
  // These put the terms of their mean in the result, and warn that an `out` is resized for that.
  if (is_among(bare_name(op), {"mse_loss", "smooth_l1_loss"})) return std::nullopt;
  static const std::vector<c10::OperatorName> names = c10::Dispatcher::singleton().getAllOpNames();
  const auto& own = op.schema().arguments();
  const auto is_same = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && *a.type() == *b.type();
  };
  for (const c10::OperatorName& name : names) {
    const auto other =
        name.name == op.schema().name() ? c10::Dispatcher::singleton().findSchema(name) : std::nullopt;
    if (!other || !other->hasKernelForDispatchKey(DispatchKey::CPU)) continue;
    const auto& theirs = other->schema().arguments();
    if (theirs.size() != own.size() + op.schema().returns().size()) continue;
    const auto outs = theirs.begin() + std::ssize(own);
    if (std::equal(own.begin(), own.end(), theirs.begin(), is_same) &&
        std::all_of(outs, theirs.end(), std::mem_fn(&c10::Argument::is_out))) {
      return other;
    }
  }
  return std::nullopt;
}

void run_operator(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
                  Stack& stack) {
  const kernels::Kernel kernel = uses_own_kernels ? kernel_for(traits, keys) : nullptr;
  if (kernel == nullptr || !kernel(stack)) op.redispatchBoxed(keys, &stack);
}

Observation::Observation(Observer& observer) {
  // A recorder would pass a lazy tensor, which may have no memory, straight to a kernel.
  TORCH_CHECK(current_observer == nullptr, "This thread's operators are being recorded or traced already.");
  register_interception();
  current_observer = &observer;
}

Observation::~Observation() {
  current_observer = nullptr;
}

void use_own_kernels(bool used) {
  register_interception();
  uses_own_kernels = used;
  // A lazy mode stays open between steps, and its tensors must never reach a kernel unseen.
  c10::impl::tls_set_dispatch_key_included(kInterception, used || current_observer != nullptr);
}

}  // namespace fulmen::capture
