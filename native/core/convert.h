// Conversions between JavaScript values and C++ types. `lib/tensor/native.ts` describes the same forms.
// The wrapper has already told users what is wrong with their arguments; the checks here are what keeps a
// wrong value from reaching libtorch whatever the wrapper did.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <napi.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/instance.h"

namespace fulmen {

// A specialisation has `read`, `write` or both.
template <typename T>
struct Convert;

template <typename T>
T read(Napi::Value value) {
  return Convert<T>::read(value);
}

template <typename T>
Napi::Value write(Napi::Env env, const T& value) {
  return Convert<T>::write(env, value);
}

inline bool is_absent(Napi::Value value) {
  const napi_valuetype type = value.Type();
  return type == napi_undefined || type == napi_null;
}

template <>
struct Convert<Napi::Value> {
  static Napi::Value read(Napi::Value value) { return value; }
  static Napi::Value write(Napi::Env, Napi::Value value) { return value; }
};

template <>
struct Convert<Napi::Object> {
  static Napi::Object read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsObject(), "Expected an object.");
    return value.As<Napi::Object>();
  }
  static Napi::Value write(Napi::Env, Napi::Object value) { return value; }
};

template <>
struct Convert<bool> {
  static bool read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsBoolean(), "Expected a boolean.");
    return value.As<Napi::Boolean>().Value();
  }
  static Napi::Value write(Napi::Env env, bool value) { return Napi::Boolean::New(env, value); }
};

template <>
struct Convert<double> {
  static double read(Napi::Value value) {
    double number = 0;
    TORCH_CHECK_TYPE(napi_get_value_double(value.Env(), value, &number) == napi_ok, "Expected a number.");
    return number;
  }
  static Napi::Value write(Napi::Env env, double value) { return Napi::Number::New(env, value); }
};

// A safe integer is a number, and any other a bigint.
template <>
struct Convert<int64_t> {
  static constexpr int64_t kMaxSafe = (int64_t{1} << 53) - 1;

  static int64_t read(Napi::Value value) {
    double number = 0;
    if (napi_get_value_double(value.Env(), value, &number) == napi_ok) {
      TORCH_CHECK_TYPE(std::trunc(number) == number && std::abs(number) <= kMaxSafe,
                       "Expected an integer, received ", number, ".");
      return static_cast<int64_t>(number);
    }
    TORCH_CHECK_TYPE(value.IsBigInt(), "Expected an integer.");
    bool lossless = false;
    const int64_t integer = value.As<Napi::BigInt>().Int64Value(&lossless);
    TORCH_CHECK_INDEX(lossless, "The integer does not fit in 64 bits.");
    return integer;
  }
  static Napi::Value write(Napi::Env env, int64_t value) {
    if (value < -kMaxSafe || value > kMaxSafe) return Napi::BigInt::New(env, value);
    return Napi::Number::New(env, static_cast<double>(value));
  }
};

template <>
struct Convert<std::string> {
  static std::string read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsString(), "Expected a string.");
    return value.As<Napi::String>().Utf8Value();
  }
  static Napi::Value write(Napi::Env env, const std::string& value) { return Napi::String::New(env, value); }
};

template <typename T>
struct Convert<std::optional<T>> {
  static std::optional<T> read(Napi::Value value) {
    if (is_absent(value)) return std::nullopt;
    return Convert<T>::read(value);
  }
  static Napi::Value write(Napi::Env env, const std::optional<T>& value) {
    return value ? Convert<T>::write(env, *value) : env.Null();
  }
};

template <typename T>
struct Convert<std::vector<T>> {
  static constexpr uint32_t kMaxLength = 1U << 24;

  static std::vector<T> read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsArray(), "Expected an array.");
    const auto array = value.As<Napi::Array>();
    const uint32_t length = array.Length();
    TORCH_CHECK_INDEX(length <= kMaxLength, "A list may have at most ", kMaxLength, " items.");
    std::vector<T> items;
    items.reserve(length);
    for (uint32_t i = 0; i < length; ++i) items.push_back(Convert<T>::read(array.Get(i)));
    return items;
  }
  static Napi::Value write(Napi::Env env, const std::vector<T>& items) {
    auto array = Napi::Array::New(env, items.size());
    for (uint32_t i = 0; i < items.size(); ++i) array.Set(i, Convert<T>::write(env, items[i]));
    return array;
  }
};

// The memory of a Uint8Array. It is valid only until JavaScript runs again.
using Bytes = std::span<uint8_t>;

template <>
struct Convert<Bytes> {
  static Bytes read(Napi::Value value) {
    TORCH_CHECK_TYPE(
        value.IsTypedArray() && value.As<Napi::TypedArray>().TypedArrayType() == napi_uint8_array,
        "Expected a Uint8Array.");
    auto array = value.As<Napi::Uint8Array>();
    return {array.Data(), array.ElementLength()};
  }
};

// Writing a tensor issues a new handle, which the wrapper must adopt. An undefined tensor is null.
template <>
struct Convert<at::Tensor> {
  static at::Tensor read(Napi::Value value) {
    return Instance::of(value.Env()).tensors.get(Convert<Handle>::read(value));
  }
  static Napi::Value write(Napi::Env env, const at::Tensor& tensor) {
    if (!tensor.defined()) return env.Null();
    return Convert<Handle>::write(env, Instance::of(env).tensors.add(tensor));
  }
};

// A number is a float, a bigint an integer, and a pair a complex number.
template <>
struct Convert<at::Scalar> {
  static at::Scalar read(Napi::Value value) {
    switch (value.Type()) {
      case napi_number:
        return Convert<double>::read(value);
      case napi_bigint:
        return Convert<int64_t>::read(value);
      case napi_boolean:
        return Convert<bool>::read(value);
      default: {
        const auto parts = Convert<std::vector<double>>::read(value);
        TORCH_CHECK_TYPE(parts.size() == 2, "Expected a scalar.");
        return c10::complex<double>(parts[0], parts[1]);
      }
    }
  }
  static Napi::Value write(Napi::Env env, const at::Scalar& scalar) {
    if (scalar.isBoolean()) return fulmen::write(env, scalar.toBool());
    if (scalar.isFloatingPoint()) return fulmen::write(env, scalar.toDouble());
    if (scalar.isComplex()) {
      const auto number = scalar.toComplexDouble();
      return fulmen::write(env, std::vector{number.real(), number.imag()});
    }
    if (scalar.type() == at::kUInt64) return Napi::BigInt::New(env, scalar.toUInt64());
    return fulmen::write(env, scalar.toLong());
  }
};

// These travel as libtorch's own codes.
template <typename T>
  requires std::same_as<T, at::ScalarType> || std::same_as<T, at::MemoryFormat> || std::same_as<T, at::Layout>
struct Convert<T> {
  static T read(Napi::Value value) {
    const int64_t code = Convert<int64_t>::read(value);
    int64_t end = static_cast<int64_t>(T::NumOptions);
    if constexpr (std::same_as<T, at::ScalarType>) end = static_cast<int64_t>(T::Undefined);
    TORCH_CHECK_TYPE(code >= 0 && code < end, "There is no dtype, layout or memory format ", code, ".");
    return static_cast<T>(code);
  }
  static Napi::Value write(Napi::Env env, T value) { return fulmen::write(env, static_cast<int64_t>(value)); }
};

template <>
struct Convert<at::Device> {
  static at::Device read(Napi::Value value) { return {Convert<std::string>::read(value)}; }
  static Napi::Value write(Napi::Env env, at::Device device) { return fulmen::write(env, device.str()); }
};

template <>
struct Convert<Callback> {
  static Callback read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsFunction(), "Expected a function.");
    return {Instance::of(value.Env()).callbacks, value.As<Napi::Function>()};
  }
};

// Base for the conversion of a C++ object that JavaScript holds opaquely. `Tag` is any random number that
// is unique to the type: it keeps an external of another type, or another addon, from being taken for one.
template <typename T, uint64_t Tag>
struct ConvertOpaque {
  static constexpr napi_type_tag kTag{0x66756c6d656e0000, Tag};

  static T read(Napi::Value value) {
    TORCH_CHECK_TYPE(value.IsExternal() && value.As<Napi::External<T>>().CheckTypeTag(&kTag),
                     "Expected a native object of another kind.");
    return *value.As<Napi::External<T>>().Data();
  }
  static Napi::Value write(Napi::Env env, const T& object) {
    auto external = Napi::External<T>::New(env, new T(object), [](Napi::Env, T* held) { delete held; });
    external.TypeTag(&kTag);
    return external;
  }
};

template <>
struct Convert<at::Generator> : ConvertOpaque<at::Generator, 0x9d3c41f07be25a68> {};

// Calls `callback` with converted arguments, and converts its result.
template <typename Result, typename... Arguments>
Result invoke(const Callback& callback, const Arguments&... arguments) {
  const Napi::Env env = callback.env();
  const Napi::HandleScope scope(env);
  [[maybe_unused]] const Napi::Value result = callback.call({write(env, arguments)...});
  if constexpr (!std::is_void_v<Result>) return read<Result>(result);
}

}  // namespace fulmen
