// The xla addon's entry point: `pjrt.h` for JavaScript. It knows nothing of libtorch.
#include <napi.h>

#include <functional>
#include <stdexcept>
#include <utility>

#include "xla/pjrt.h"

namespace fulmen::xla {
namespace {

using Info = const Napi::CallbackInfo&;

// A handle is an external value with a tag for its type, so no other value is taken for a pointer.
template <typename T>
constexpr napi_type_tag kTag{};
template <>
constexpr napi_type_tag kTag<Client>{0x9d3c5f1e7a2b4c60, 1};
template <>
constexpr napi_type_tag kTag<Array>{0x9d3c5f1e7a2b4c60, 2};
template <>
constexpr napi_type_tag kTag<Executable>{0x9d3c5f1e7a2b4c60, 3};

template <typename T>
Napi::Value wrap(Napi::Env env, std::unique_ptr<T> object) {
  auto handle = Napi::External<T>::New(env, object.release(), [](Napi::Env, T* owned) { delete owned; });
  handle.TypeTag(&kTag<T>);
  return handle;
}

template <typename T>
T& unwrap(Napi::Value value) {
  if (!value.IsExternal() || !value.As<Napi::External<T>>().CheckTypeTag(&kTag<T>))
    throw std::invalid_argument("Expected a handle of another kind.");
  return *value.As<Napi::External<T>>().Data();
}

int64_t integer(Napi::Value value) {
  const int64_t whole = value.IsNumber() ? value.As<Napi::Number>().Int64Value() : 0;
  if (!value.IsNumber() || static_cast<double>(whole) != value.As<Napi::Number>().DoubleValue())
    throw std::invalid_argument("Expected an integer.");
  return whole;
}

std::string text(Napi::Value value) {
  if (!value.IsString()) throw std::invalid_argument("Expected a string.");
  return value.As<Napi::String>();
}

// Read it after the other arguments, whose getters could detach it.
std::span<uint8_t> bytes(Napi::Value value) {
  if (!value.IsTypedArray() || value.As<Napi::TypedArray>().TypedArrayType() != napi_uint8_array)
    throw std::invalid_argument("Expected a Uint8Array.");
  auto array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.ByteLength()};
}

template <typename Read>
auto list(Napi::Value value, const Read& read) {
  if (!value.IsArray()) throw std::invalid_argument("Expected an array.");
  const auto array = value.As<Napi::Array>();
  std::vector<decltype(read(value))> items;
  items.reserve(std::min(array.Length(), uint32_t{1} << 16));
  for (uint32_t i = 0; i < array.Length(); ++i) items.push_back(read(array.Get(i)));
  return items;
}

ArrayType array_type(Napi::Value value) {
  const Napi::Object type = value.ToObject();
  return ArrayType::of(text(type.Get("dtype")), integer(type.Get("length")));
}

Signature signature(Napi::Value value) {
  const Napi::Object given = value.ToObject();
  return {list(given.Get("parameters"), array_type), list(given.Get("replicas"), integer)};
}

template <typename T, typename Write>
Napi::Value to_array(Napi::Env env, std::vector<T>& items, const Write& write) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); ++i) array.Set(i, write(items[i]));
  return array;
}

using Making = std::function<std::unique_ptr<Executable>()>;

// From a client, a signature, and either StableHLO's text or what `serialize` gave.
Making making(Info info) {
  const Client& client = unwrap<Client>(info[0]);
  Signature called = signature(info[1]);
  if (info[2].IsString())
    return [&client, called, source = text(info[2])] { return Executable::compile(client, source, called); };
  const std::span<uint8_t> saved = bytes(info[2]);
  return [&client, called, source = std::string(saved.begin(), saved.end())] {
    return Executable::load(client, source, called);
  };
}

// Makes an executable on one of libuv's threads.
class Compilation final : public Napi::AsyncWorker {
 public:
  Compilation(Napi::Env env, Making make)
      : AsyncWorker(env, "fulmen:xla"), promise(env), make_(std::move(make)) {}

  const Napi::Promise::Deferred promise;

 private:
  void Execute() override { made_ = make_(); }
  void OnOK() override { promise.Resolve(wrap(Env(), std::move(made_))); }
  void OnError(const Napi::Error& error) override { promise.Reject(error.Value()); }

  Making make_;
  std::unique_ptr<Executable> made_;
};

Napi::Value open_client(Info info) {
  const Napi::Env env = info.Env();
  const Client& client = Client::open(text(info[0]), integer(info[1]));
  auto handle = Napi::External<Client>::New(env, const_cast<Client*>(&client));
  handle.TypeTag(&kTag<Client>);
  Napi::Object opened = Napi::Object::New(env);
  opened.Set("handle", handle);
  opened.Set("deviceKind", client.device_kind);
  opened.Set("version", client.version);
  opened.Set("deviceCount", client.devices.size());
  return opened;
}

Napi::Value from_host(Info info) {
  const ArrayType type = array_type(info[1]);
  return wrap(info.Env(), Array::from_host(unwrap<Client>(info[0]), bytes(info[3]), type, integer(info[2])));
}

Napi::Value type_of(Info info) {
  const ArrayType& type = unwrap<Array>(info[0]).type;
  Napi::Object described = Napi::Object::New(info.Env());
  described.Set("dtype", std::string(type.dtype()));
  described.Set("length", static_cast<double>(type.length));
  return described;
}

Napi::Value compile(Info info) {
  auto* compilation = new Compilation(info.Env(), making(info));
  compilation->Queue();
  return compilation->promise.Promise();
}

Napi::Value serialize(Info info) {
  const std::string saved = unwrap<Executable>(info[0]).serialize();
  return Napi::Buffer<char>::Copy(info.Env(), saved.data(), saved.size());
}

Napi::Value run(Info info) {
  const Napi::Env env = info.Env();
  const auto array = [](Napi::Value value) -> const Array* { return &unwrap<Array>(value); };
  const auto arguments = list(info[1], [&](Napi::Value replica) { return list(replica, array); });
  auto results = unwrap<Executable>(info[0]).run(arguments, integer(info[2]));
  return to_array(env, results, [&](Executable::Results& replica) {
    return to_array(env, replica,
                    [&](std::unique_ptr<Array>& result) { return wrap(env, std::move(result)); });
  });
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  const auto add = [&](const char* name, auto function) {
    exports.Set(name, Napi::Function::New(env, function, name));
  };
  add("openClient", open_client);
  add("fromHost", from_host);
  add("toHost", [](Info info) { unwrap<Array>(info[0]).to_host(bytes(info[1])); });
  add("copyTo", [](Info info) { return wrap(info.Env(), unwrap<Array>(info[0]).copy_to(integer(info[1]))); });
  add("typeOf", type_of);
  add("release", [](Info info) { unwrap<Array>(info[0]).release(); });
  add("compile", compile);
  add("compileSync", [](Info info) { return wrap(info.Env(), making(info)()); });
  add("serialize", serialize);
  add("run", run);
  return exports;
}

}  // namespace
}  // namespace fulmen::xla

NAPI_MODULE_INIT() {
  return Napi::RegisterModule(env, exports, fulmen::xla::initialise);
}
