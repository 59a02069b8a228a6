#include "core/instance.h"

#include <new>

namespace fulmen {

Instance::Instance(Napi::Env env) : env(env), tensors(env), callbacks(CallbackHome::open(env)) {}

Instance* Instance::current() {
  return dynamic_cast<Instance*>(c10::WarningUtils::get_warning_handler());
}

void Instance::attach(Napi::Object host) {
  host_ = Napi::Weak(host);
}

// Uses the C API, whose calls merely fail while a worker is being terminated.
napi_value Instance::call_host(const char* method, const std::vector<std::string>& arguments) noexcept {
  napi_value host = nullptr;
  napi_value function = nullptr;
  if (host_.IsEmpty() || napi_get_reference_value(env, host_, &host) != napi_ok || host == nullptr ||
      napi_get_named_property(env, host, method, &function) != napi_ok) {
    return nullptr;
  }
  std::vector<napi_value> values(arguments.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (napi_create_string_utf8(env, arguments[i].data(), arguments[i].size(), &values[i]) != napi_ok) {
      return nullptr;
    }
  }
  napi_value result = nullptr;
  const napi_status status = napi_call_function(env, host, function, values.size(), values.data(), &result);
  return status == napi_ok ? result : nullptr;
}

void Instance::raise(const char* kind, const char* message) noexcept {
  // What a hook threw is still pending, and says more than the C++ exception that carried it out.
  if (env.IsExceptionPending()) return;
  if (napi_value error = call_host("error", {kind, message})) {
    napi_throw(env, error);
  } else {
    napi_throw_error(env, nullptr, message);
  }
}

void Instance::throw_current_exception() noexcept {
  try {
    throw;
  } catch (const Napi::Error& error) {
    napi_throw(env, error.Value());
  } catch (const c10::TypeError& error) {
    raise("type", error.what_without_backtrace());
  } catch (const c10::IndexError& error) {
    raise("range", error.what_without_backtrace());
  } catch (const c10::OutOfMemoryError& error) {
    raise("memory", error.what_without_backtrace());
  } catch (const c10::Error& error) {
    raise("other", error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    raise("memory", "Out of host memory.");
  } catch (const std::exception& error) {
    raise("other", error.what());
  } catch (...) {
    raise("other", "libtorch threw an exception of unknown type.");
  }
}

std::string Instance::stack() {
  const Napi::HandleScope scope(env);
  napi_value text = call_host("stack", {});
  return text == nullptr ? "" : Napi::String(env, text).Utf8Value();
}

void Instance::process(const c10::Warning& warning) {
  const Napi::HandleScope scope(env);
  call_host("warn", {warning.msg()});
}

}  // namespace fulmen
