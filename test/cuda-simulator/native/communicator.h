// The link between the ranks of one NCCL communicator, over local sockets.
#pragma once

#include <nccl.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

// As with NCCL on one machine, a rank does not notice that a peer has died. It waits until it is aborted.
struct ncclComm {
  // `name` is the same on every rank, and no other communicator has it.
  ncclComm(std::string name, int rank, int size);

  // Waits until every rank has called it. Gives false if aborted first.
  bool meet();
  // Does not wait for the peer to receive.
  void send(int peer, std::string_view message);
  // The next message from `peer`, or nothing if aborted first.
  std::optional<std::string> receive(int peer);
  // Waits until aborted.
  void hang();
  void abort();

  const std::string name;
  const int rank;
  const int size;
  std::atomic<ncclResult_t> status = ncclInProgress;

 private:
  bool send_datagram(int peer, std::string_view bytes, bool is_last);
  void listen();

  const int socket_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_aborted_ = false;
  // For each peer, its whole messages and then the one that is arriving.
  std::vector<std::vector<std::string>> inboxes_;
  std::thread listener_;
};
