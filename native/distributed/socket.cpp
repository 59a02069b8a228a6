#include "distributed/socket.h"

#include <c10/util/Exception.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <system_error>

namespace fulmen {

// Tries `action` on a socket for each address of `host`, until it succeeds.
template <typename Action>
Socket Socket::open(const char* verb, const std::string& host, uint16_t port, const Action& action) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  TORCH_CHECK(status == 0, "Could not resolve '", host, "': ", gai_strerror(status), ".");
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  int error = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Socket socket(::socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket && action(socket.descriptor_, *address)) return socket;
    error = errno;
  }
  TORCH_CHECK(false, "Could not ", verb, " ", host, ":", port, ": ", std::generic_category().message(error),
              ".");
}

Socket Socket::listen(const std::string& host, uint16_t port) {
  if (host.empty()) {
    const bool has_ipv6 = static_cast<bool>(Socket(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    return listen(has_ipv6 ? "::" : "0.0.0.0", port);
  }
  return open("listen on", host, port, [](int descriptor, const addrinfo& address) {
    const int yes = 1;
    const int no = 0;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    return bind(descriptor, address.ai_addr, address.ai_addrlen) == 0 && ::listen(descriptor, SOMAXCONN) == 0;
  });
}

Socket Socket::connect(const std::string& host, uint16_t port) {
  return open("connect to", host, port, [](int descriptor, const addrinfo& address) {
    return ::connect(descriptor, address.ai_addr, address.ai_addrlen) == 0;
  });
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint16_t Socket::port() const {
  // The port lies at the same offset in an IPv4 address.
  sockaddr_in6 address{};
  socklen_t length = sizeof address;
  getsockname(descriptor_, reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin6_port);
}

Socket Socket::accept() const {
  return Socket(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
}

uint16_t checked_port(int64_t port) {
  TORCH_CHECK_INDEX(port >= 0 && port <= UINT16_MAX, "A port is a number from 0 to 65535, not ", port, ".");
  return static_cast<uint16_t>(port);
}

}  // namespace fulmen
