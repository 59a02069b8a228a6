// A dispatch key below autograd and autocast, through which operators are recorded or sent to Fulmen's
// kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <vector>

#include "capture/boxed.h"
#include "kernels/operators.h"

namespace fulmen::capture {

// libtorch reserves it for a mode that it does not ship. Unlike most keys below autograd, it sees factories.
constexpr c10::DispatchKey kInterception = c10::DispatchKey::Fake;

// What capture needs to know about an operator.
struct Traits {
  enum class Role {
    kComputes,
    kDecomposes,  // It is made of other operators, which are intercepted in its place.
    kAllocates,   // It gives memory that it does not fill.
    kReshapes,    // It changes a tensor's geometry in place.
    kDescribes,   // It answers a question about geometry.
  };

  Role role;
  bool depends_on_elements;  // Its result's shape does, or it hands elements to the host.
  bool ignores_elements;     // It looks only at the geometry of its operands, as `zeros_like` does.
  std::vector<int> numbers;  // The positions of the arguments that are numbers, and affect only elements.
  kernels::Kernel kernel;
};

const Traits& traits_of(const c10::OperatorHandle& op);

// The `out=` overload that shares its kernel with `op`, and so gives the same bits.
std::optional<c10::OperatorHandle> out_overload_of(const c10::OperatorHandle& op);

// Fulmen's kernel for a call that has `keys` left to dispatch on, or null.
inline kernels::Kernel kernel_for(const Traits& traits, c10::DispatchKeySet keys) {
  if (traits.kernel == nullptr) return nullptr;
  const c10::DispatchKey next = keys.remove(c10::DispatchKey::BackendSelect).highestPriorityTypeId();
  return next == c10::DispatchKey::CPU ? traits.kernel : nullptr;
}

// Gets each intercepted operator, and must pass it to `run_operator`.
class Observer {
 public:
  virtual void observe(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
                       Stack& stack) = 0;

 protected:
  ~Observer() = default;
};

void run_operator(const c10::OperatorHandle& op, const Traits& traits, c10::DispatchKeySet keys,
                  Stack& stack);

// While one lives, `observer` gets this thread's operators. A thread has at most one.
class Observation {
 public:
  explicit Observation(Observer& observer);
  ~Observation();
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;

 private:
  c10::impl::IncludeDispatchKeyGuard key_{kInterception};
};

// Whether this thread's operators try Fulmen's kernels before libtorch's.
void use_own_kernels(bool used);

}  // namespace fulmen::capture
