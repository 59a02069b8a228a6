// What other parts of the addon need from the collector, which frees the tensors that JavaScript cannot
// reach.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <napi.h>

#include <optional>

namespace fulmen {

// Frees the young tensors that cannot be reached, at the cost of a minor collection.
void collect_young(Napi::Env env);

// Frees every tensor that cannot be reached, at the cost of a full collection.
void collect_all(Napi::Env env);

// While one lives, an operator that runs out of memory is tried again after a full collection. It is for
// calls such as a backward pass, which the wrapper cannot repeat as a whole.
class RetryWhenOutOfMemory {
 public:
  explicit RetryWhenOutOfMemory(Napi::Env env);

 private:
  std::optional<c10::impl::IncludeDispatchKeyGuard> key_;
};

}  // namespace fulmen
