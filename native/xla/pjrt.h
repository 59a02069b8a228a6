// PJRT's C API behind objects that own their handles. PJRT trusts its caller, and ends the process over much
// that it could report, so all that reaches it is checked here first.
//
// Every array has one dimension. No layout then has to be agreed with a device.
#pragma once

#include <pjrt_c_api.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fulmen::xla {

// The dtype and the length of an array.
struct ArrayType {
  static ArrayType of(std::string_view dtype, int64_t length);

  bool operator==(const ArrayType&) const = default;
  std::string_view dtype() const;
  size_t bytes() const;
  std::string describe() const;

  PJRT_Buffer_Type element;
  int64_t length;
};

// A plugin and its devices. It lives as long as the process, which can open a TPU only once.
class Client {
 public:
  // `cpu_devices` is how many devices the CPU plugin makes, and 0 for any other.
  static const Client& open(const std::string& library, int64_t cpu_devices);

  PJRT_Device* device(int64_t index) const;
  bool is_cpu() const { return device_kind == "cpu"; }

  const PJRT_Api* api;
  PJRT_Client* handle;
  std::vector<PJRT_Device*> devices;
  std::string device_kind;
  std::string version;

 private:
  Client(const std::string& library, int64_t cpu_devices);
};

// An array on one device. It may still be being computed.
class Array {
 public:
  Array(const Client& client, PJRT_Buffer* buffer, ArrayType type, int64_t device);
  ~Array() { release(); }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  static std::unique_ptr<Array> from_host(const Client& client, std::span<const uint8_t> bytes,
                                          ArrayType type, int64_t device);

  // These two wait for the elements, and throw if computing them failed.
  void wait() const;
  void to_host(std::span<uint8_t> bytes) const;

  std::unique_ptr<Array> copy_to(int64_t target) const;
  void release() noexcept;

  // Throws if the array has been released or donated.
  PJRT_Buffer* buffer() const;

  const Client& client;
  const ArrayType type;
  const int64_t device;

 private:
  PJRT_Buffer* buffer_;
};

// How an executable is called.
struct Signature {
  std::vector<ArrayType> parameters;
  // The devices that run it together. With none, any one device can run it.
  std::vector<int64_t> replicas;
};

// A compiled program. Any thread may make one.
class Executable {
 public:
  using Arguments = std::vector<const Array*>;
  using Results = std::vector<std::unique_ptr<Array>>;

  static std::unique_ptr<Executable> compile(const Client& client, std::string text, Signature signature);
  static std::unique_ptr<Executable> load(const Client& client, std::string_view serialized,
                                          Signature signature);
  ~Executable();
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  std::string serialize() const;

  // Starts it on each of its replicas, or on `device` if it has none. It takes a list of arguments for each.
  std::vector<Results> run(const std::vector<Arguments>& arguments, int64_t device) const;

 private:
  Executable(const Client& client, Signature signature);
  void adopt(PJRT_LoadedExecutable* loaded);
  std::vector<PJRT_Buffer*> buffers_of(const Arguments& arguments, int64_t device) const;

  const Client& client_;
  const Signature signature_;
  PJRT_LoadedExecutable* loaded_ = nullptr;
  PJRT_Executable* program_ = nullptr;
  std::vector<ArrayType> results_;
};

}  // namespace fulmen::xla
