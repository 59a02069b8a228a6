#include "distributed/background.h"

#include <memory>
#include <mutex>
#include <thread>

#include "core/exports.h"

namespace fulmen {
namespace {

// Shared by the task's thread and its environment, either of which may end first.
struct Errand {
  std::mutex mutex;
  napi_threadsafe_function wake = nullptr;  // Null once the environment has let go of it.
  Delivery delivery;
};

using ErrandRef = std::shared_ptr<Errand>;

void finish(napi_env env, napi_value done, void* context, void* /*data*/) {
  if (env == nullptr) return;
  const Delivery delivery = std::move((*static_cast<ErrandRef*>(context))->delivery);
  napi_value arguments[2] = {};
  napi_get_null(env, &arguments[0]);
  napi_value result = guarded(env, [&] { return delivery ? delivery(env) : Napi::Value(); });
  arguments[1] = result == nullptr ? arguments[0] : result;
  if (Napi::Env(env).IsExceptionPending()) napi_get_and_clear_last_exception(env, &arguments[0]);
  napi_call_function(env, done, done, 2, arguments, nullptr);
}

void forget(napi_env /*env*/, void* data, void* /*hint*/) {
  const std::unique_ptr<ErrandRef> errand(static_cast<ErrandRef*>(data));
  const std::scoped_lock lock((*errand)->mutex);
  (*errand)->wake = nullptr;
}

void run(const ErrandRef& errand, std::function<Delivery()> task) {
  try {
    errand->delivery = task();
  } catch (...) {
    errand->delivery = [error = std::current_exception()](Napi::Env) -> Napi::Value {
      std::rethrow_exception(error);
    };
  }
  task = nullptr;
  const std::scoped_lock lock(errand->mutex);
  if (errand->wake &&
      napi_call_threadsafe_function(errand->wake, nullptr, napi_tsfn_nonblocking) == napi_ok) {
    napi_release_threadsafe_function(errand->wake, napi_tsfn_release);
  }
}

}  // namespace

void in_background(Napi::Value done, std::function<Delivery()> task) {
  TORCH_CHECK_TYPE(done.IsFunction(), "Expected a function.");
  const Napi::Env env = done.Env();
  const auto errand = std::make_shared<Errand>();
  auto* held = new ErrandRef(errand);
  if (napi_create_threadsafe_function(env, done, nullptr, Napi::String::New(env, "fulmen:distributed"), 0, 1,
                                      held, forget, held, finish, &errand->wake) != napi_ok) {
    delete held;
    TORCH_CHECK(false, "Could not start a background task.");
  }
  napi_unref_threadsafe_function(env, errand->wake);
  std::thread(run, errand, std::move(task)).detach();
}

}  // namespace fulmen
