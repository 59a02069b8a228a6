// Exposes C++ lambdas to JavaScript, converting arguments and results by their types.
#pragma once

#include <napi.h>

#include <tuple>
#include <type_traits>
#include <utility>

#include "core/convert.h"
#include "core/instance.h"

namespace fulmen {

// Every call from JavaScript passes here, so no C++ exception or warning goes anywhere else.
template <typename Body>
Napi::Value guarded(Napi::Env env, const Body& body) {
  Instance& instance = Instance::of(env);
  const c10::WarningUtils::WarningHandlerGuard warnings(&instance);
  try {
    return body();
  } catch (...) {
    instance.throw_current_exception();
    return {};
  }
}

class Exports {
 public:
  explicit Exports(Napi::Object target) : target_(target) {}

  // `Lambda` captures nothing. A parameter of type `Napi::Env` or `const Napi::CallbackInfo&` is supplied
  // instead of read, and must come after those that are read. The calls that were put off run first.
  template <typename Lambda>
  void function(const char* name, Lambda /*lambda*/) {
    target_.Set(name,
                Napi::Function::New<&enter_in_order<Lambda>>(target_.Env(), name, const_cast<char*>(name)));
  }

  // A `function` that may run ahead of the calls that were put off, whose results have no elements yet. It
  // must not depend on what they write, nor change what they do, unless it tells the `Deferrer` itself.
  template <typename Lambda>
  void unordered(const char* name, Lambda /*lambda*/) {
    target_.Set(name, Napi::Function::New<&enter<Lambda>>(target_.Env(), name));
  }

  template <typename T>
  void value(const char* name, const T& constant) {
    target_.Set(name, write(target_.Env(), constant));
  }

 private:
  template <typename Lambda>
  static Napi::Value enter(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return apply(&Lambda::operator(), info); });
  }

  template <typename Lambda>
  static Napi::Value enter_in_order(const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] {
      Instance& instance = Instance::of(info.Env());
      if (instance.deferrer != nullptr) instance.deferrer->settle(static_cast<const char*>(info.Data()));
      const Immediately immediately(instance);
      return apply(&Lambda::operator(), info);
    });
  }

  template <typename T>
  using Held = std::conditional_t<std::is_same_v<T, const Napi::CallbackInfo&>, T, std::decay_t<T>>;

  template <typename T>
  static T argument(const Napi::CallbackInfo& info, size_t index) {
    if constexpr (std::is_same_v<T, const Napi::CallbackInfo&>) {
      return info;
    } else if constexpr (std::is_same_v<T, Napi::Env>) {
      return info.Env();
    } else {
      return read<T>(info[index]);
    }
  }

  template <typename Lambda, typename Result, typename... Parameters>
  static Napi::Value apply(Result (Lambda::* /*call*/)(Parameters...) const, const Napi::CallbackInfo& info) {
    auto arguments = [&]<size_t... Index>(std::index_sequence<Index...>) {
      // Braces evaluate from left to right.
      return std::tuple<Held<Parameters>...>{argument<Held<Parameters>>(info, Index)...};
    }(std::index_sequence_for<Parameters...>());
    if constexpr (std::is_void_v<Result>) {
      std::apply(Lambda{}, std::move(arguments));
      return {};
    } else {
      return write(info.Env(), std::apply(Lambda{}, std::move(arguments)));
    }
  }

  Napi::Object target_;
};

}  // namespace fulmen
