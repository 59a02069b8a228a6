#include "core/callback.h"

#include <c10/util/ScopeExit.h>

#include <utility>

#include "core/reentry.h"

namespace fulmen {
namespace {

thread_local int running_callbacks = 0;

}  // namespace

bool is_in_callback() {
  return running_callbacks > 0;
}

std::shared_ptr<CallbackHome> CallbackHome::open(Napi::Env env) {
  auto home = std::make_shared<CallbackHome>(env);
  env.AddCleanupHook([home] {
    const std::scoped_lock lock(home->mutex_);
    home->flush();
    home->env_ = nullptr;
  });
  return home;
}

void CallbackHome::flush() {
  for (napi_ref reference : discarded_) {
    holders_.erase(reference);
    weakened_.erase(reference);
    napi_delete_reference(env_, reference);
  }
  discarded_.clear();
}

Napi::Env CallbackHome::enter() {
  const std::scoped_lock lock(mutex_);
  if (env_ == nullptr || std::this_thread::get_id() != thread_) {
    throw std::runtime_error("A JavaScript hook can only run on the thread that registered it.");
  }
  flush();
  return env_;
}

void CallbackHome::discard(napi_ref reference) {
  const std::scoped_lock lock(mutex_);
  if (env_ == nullptr) return;
  discarded_.push_back(reference);
  if (std::this_thread::get_id() == thread_) flush();
}

const std::unordered_map<napi_ref, Holder>& CallbackHome::holders() {
  enter();
  return holders_;
}

napi_value CallbackHome::weaken(napi_ref reference) {
  napi_value function = nullptr;
  napi_get_reference_value(env_, reference, &function);
  if (function != nullptr && weakened_.insert(reference).second)
    napi_reference_unref(env_, reference, nullptr);
  return function;
}

void CallbackHome::strengthen() {
  for (napi_ref reference : weakened_) napi_reference_ref(env_, reference, nullptr);
  weakened_.clear();
}

Callback::Callback(std::shared_ptr<CallbackHome> home, Napi::Function function) : home_(std::move(home)) {
  napi_ref reference = nullptr;
  if (napi_create_reference(function.Env(), function, 1, &reference) != napi_ok) {
    throw std::runtime_error("Could not hold on to a JavaScript function.");
  }
  function_.reset(reference, [home = home_](napi_ref held) { home->discard(held); });
}

Napi::Value Callback::call(std::initializer_list<napi_value> arguments) const {
  const Napi::Env here = env();
  ++running_callbacks;
  const auto leave = c10::make_scope_exit([] { --running_callbacks; });
  napi_value function = nullptr;
  napi_value result = nullptr;
  if (napi_get_reference_value(here, function_.get(), &function) != napi_ok ||
      napi_call_function(here, here.Undefined(), function, arguments.size(), arguments.begin(), &result) !=
          napi_ok) {
    throw CallbackThrew();
  }
  return {here, result};
}

}  // namespace fulmen
