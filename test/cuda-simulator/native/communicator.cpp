#include "communicator.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>

namespace {

constexpr size_t kMaxDatagramBytes = 1U << 16U;

// A datagram starts with its sender's rank, and whether it ends a message.
constexpr size_t kHeaderBytes = 2;

// An abstract address, which leaves no file behind.
sockaddr_un address_of(const std::string& name, int rank) {
  sockaddr_un address{AF_UNIX, {}};
  ("cuda-simulator/" + name + '/' + std::to_string(rank))
      .copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

ncclComm::ncclComm(std::string name, int rank, int size)
    : name(std::move(name)),
      rank(rank),
      size(size),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      inboxes_(size, {""}) {
  const sockaddr_un address = address_of(this->name, rank);
  if (bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    status = ncclSystemError;
  listener_ = std::thread([this] { listen(); });
}

bool ncclComm::meet() {
  for (int peer = 0; peer < size; ++peer) {
    while (!is_aborted_ && !send_datagram(peer, "", true))
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  for (int peer = 0; peer < size; ++peer) {
    if (!receive(peer)) return false;
  }
  return true;
}

void ncclComm::send(int peer, std::string_view message) {
  for (; message.size() > kMaxDatagramBytes; message.remove_prefix(kMaxDatagramBytes))
    send_datagram(peer, message.substr(0, kMaxDatagramBytes), false);
  send_datagram(peer, message, true);
}

std::optional<std::string> ncclComm::receive(int peer) {
  std::unique_lock lock(mutex_);
  auto& inbox = inboxes_[peer];
  changed_.wait(lock, [&] { return is_aborted_ || inbox.size() > 1; });
  if (is_aborted_) return std::nullopt;
  std::string message = std::move(inbox.front());
  inbox.erase(inbox.begin());
  return message;
}

void ncclComm::hang() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return is_aborted_.load(); });
}

// The socket stays open, because a collective on another thread may still name it.
void ncclComm::abort() {
  if (const std::scoped_lock lock(mutex_); is_aborted_.exchange(true)) return;
  changed_.notify_all();
  shutdown(socket_, SHUT_RDWR);
  listener_.join();
}

bool ncclComm::send_datagram(int peer, std::string_view bytes, bool is_last) {
  const std::string datagram = std::string{static_cast<char>(rank), is_last}.append(bytes);
  const sockaddr_un address = address_of(name, peer);
  const auto* const to = reinterpret_cast<const sockaddr*>(&address);
  return TEMP_FAILURE_RETRY(
             sendto(socket_, datagram.data(), datagram.size(), MSG_NOSIGNAL, to, sizeof address)) >= 0;
}

void ncclComm::listen() {
  std::string datagram(kHeaderBytes + kMaxDatagramBytes, '\0');
  for (ssize_t bytes; (bytes = TEMP_FAILURE_RETRY(recv(socket_, datagram.data(), datagram.size(), 0))) > 0;) {
    const std::scoped_lock lock(mutex_);
    auto& inbox = inboxes_[datagram[0]];
    inbox.back().append(datagram, kHeaderBytes, bytes - kHeaderBytes);
    if (datagram[1]) inbox.emplace_back();
    changed_.notify_all();
  }
}
