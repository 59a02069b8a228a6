// A TCP socket that closes with its owner, and that no child process inherits.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

namespace fulmen {

class Socket {
 public:
  // An empty `host` is every interface, and port 0 is any free one.
  static Socket listen(const std::string& host, uint16_t port);
  static Socket connect(const std::string& host, uint16_t port);

  Socket() = default;
  Socket(Socket&& other) noexcept : descriptor_(other.release()) {}
  Socket& operator=(Socket other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  uint16_t port() const;
  Socket accept() const;

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  template <typename Action>
  static Socket open(const char* verb, const std::string& host, uint16_t port, const Action& action);

  int descriptor_ = -1;
};

// Throws unless `port` is one.
uint16_t checked_port(int64_t port);

}  // namespace fulmen
