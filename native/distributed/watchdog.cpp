// Tells every rank that one has failed, on a thread that runs however busy JavaScript is.
//
// Each rank keeps a connection to rank 0, which passes the first failure on. A connection that ends without a
// goodbye is a failure too, and so is one that stays silent for the whole timeout.
//
// NCCL's ranks do not hear of each other's failures. So the thread also reports those of this rank's NCCL
// groups, and interrupts the groups after any failure, which frees JavaScript from a wait for the GPU.
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>

#include "core/exports.h"
#include "distributed/group.h"
#include "distributed/socket.h"

namespace fulmen {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Milliseconds kBeat{200};
constexpr int64_t kBeatsUntilSuspect = 4;
constexpr size_t kMaxTextBytes = 16384;
constexpr int32_t kNobody = -1;

enum class Kind : uint8_t { kHello, kBeat, kFailure, kGoodbye };

// A hello carries the sender and the job's token, and a beat the sender's progress. A beat from rank 0 also
// names the laggard. A failure names the rank at fault, and its text follows.
struct Frame {
  Kind kind;
  int32_t rank = kNobody;
  int64_t value = 0;
  uint64_t text_bytes = 0;
};

struct Failure {
  int32_t rank;
  std::string text;
};

struct Peer {
  Socket socket;  // Closed once the peer has gone.
  int32_t rank = kNobody;
  std::string inbox{};
  int64_t progress = 0;
  // Counted in our own beats, so that a job that was suspended as a whole blames nobody.
  int64_t silent_beats = 0;

  void send(Frame frame, const std::string& text = "") const {
    frame.text_bytes = std::min(text.size(), kMaxTextBytes);
    const auto bytes =
        std::string(reinterpret_cast<const char*>(&frame), sizeof frame) + text.substr(0, frame.text_bytes);
    if (socket) ::send(socket.descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }
};

struct Settings {
  int32_t rank;
  int64_t token;
  Milliseconds timeout;
  // How long JavaScript has to end the run by itself after a failure.
  Milliseconds grace;
  // What happens then: the ranks that this process started are killed, and it exits unless it is spared.
  std::vector<int64_t> children;
  bool spared;
};

class Watchdog {
 public:
  Watchdog(const std::string& host, uint16_t port, Settings settings) : settings_(std::move(settings)) {
    if (settings_.rank == 0) {
      listener_ = Socket::listen(host, port);
    } else {
      peers_.push_back({.socket = Socket::connect(host, port), .rank = 0});
      peers_[0].send({Kind::kHello, settings_.rank, settings_.token});
    }
    thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  ~Watchdog() {
    const std::scoped_lock lock(mutex_);
    thread_.request_stop();
    tell_all({Kind::kGoodbye});
    // Wakes the thread.
    shutdown(listener_.descriptor(), SHUT_RDWR);
    for (const Peer& peer : peers_) shutdown(peer.socket.descriptor(), SHUT_RDWR);
  }

  uint16_t port() const { return listener_.port(); }

  void supervise(const c10::intrusive_ptr<c10d::ProcessGroup>& group) {
    const std::scoped_lock lock(mutex_);
    groups_.emplace_back(group);
    if (failure_) interrupt_groups(*failure_);
  }

  // Counts a point that every rank passes. Gives whether all is well.
  bool advance() {
    ++progress_;
    return !has_failed_;
  }

  // A rank that reports has noticed, so it is given no deadline.
  void report(const Failure& failure) {
    const std::scoped_lock lock(mutex_);
    if (fail(failure)) deadline_.reset();
  }

  std::optional<Failure> failure(Milliseconds patience) {
    std::unique_lock lock(mutex_);
    check_groups();
    failed_.wait_for(lock, patience, [&] { return failure_.has_value(); });
    return failure_;
  }

  // The rank that the others are most likely waiting for, if one stands out.
  int32_t laggard() {
    const std::scoped_lock lock(mutex_);
    return find_laggard();
  }

 private:
  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    for (auto next_beat = Clock::now(); !stop.stop_requested();) {
      std::vector<pollfd> sockets;
      sockets.reserve(peers_.size() + 2);
      for (const Peer& peer : peers_) sockets.push_back({peer.socket.descriptor(), POLLIN, 0});
      sockets.push_back({listener_.descriptor(), POLLIN, 0});
      const auto remaining = std::chrono::ceil<Milliseconds>(next_beat - Clock::now()).count();
      lock.unlock();
      poll(sockets.data(), sockets.size(), static_cast<int>(std::max<int64_t>(remaining, 0)));
      lock.lock();
      if (stop.stop_requested()) return;

      for (size_t i = 0; i < peers_.size(); ++i) {
        if (sockets[i].revents != 0) listen_to(peers_[i]);
      }
      std::erase_if(peers_, [](const Peer& peer) { return !peer.socket && peer.rank == kNobody; });
      if (sockets.back().revents != 0) peers_.push_back({.socket = listener_.accept()});
      if (Clock::now() < next_beat) continue;
      next_beat = Clock::now() + kBeat;
      beat();
    }
  }

  void listen_to(Peer& peer) {
    std::array<char, 4096> chunk{};
    const ssize_t count = recv(peer.socket.descriptor(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count <= 0) {
      peer.socket = {};
      if (peer.rank != kNobody) fail({peer.rank, "ended without a word: it was killed, crashed or exited."});
      return;
    }
    peer.silent_beats = 0;
    peer.inbox.append(chunk.data(), static_cast<size_t>(count));
    for (Frame frame{}; peer.socket && peer.inbox.size() >= sizeof frame;) {
      std::memcpy(&frame, peer.inbox.data(), sizeof frame);
      const bool is_known =
          peer.rank != kNobody || (frame.kind == Kind::kHello && frame.value == settings_.token);
      if (!is_known || frame.text_bytes > kMaxTextBytes) peer.socket = {};
      if (!peer.socket || peer.inbox.size() < sizeof frame + frame.text_bytes) return;
      take(peer, frame, peer.inbox.substr(sizeof frame, frame.text_bytes));
      peer.inbox.erase(0, sizeof frame + frame.text_bytes);
    }
  }

  void take(Peer& peer, const Frame& frame, const std::string& text) {
    switch (frame.kind) {
      case Kind::kHello:
        peer.rank = frame.rank;
        if (failure_) peer.send({Kind::kFailure, failure_->rank}, failure_->text);
        break;
      case Kind::kBeat:
        peer.progress = frame.value;
        told_laggard_ = frame.rank;
        break;
      case Kind::kFailure:
        fail({frame.rank, text});
        break;
      case Kind::kGoodbye:
        peer.socket = {};
        break;
    }
  }

  void beat() {
    check_groups();
    tell_all({Kind::kBeat, find_laggard(), progress_});
    for (Peer& peer : peers_) {
      if (!peer.socket || ++peer.silent_beats <= settings_.timeout / kBeat + kBeatsUntilSuspect) continue;
      peer.socket = {};
      if (peer.rank != kNobody) fail({peer.rank, "has shown no sign of life for the whole timeout."});
    }
    if (deadline_ && Clock::now() >= *deadline_) give_up();
  }

  std::vector<std::shared_ptr<Supervised>> open_groups() const {
    std::vector<std::shared_ptr<Supervised>> backends;
    for (const auto& weak : groups_) {
      const auto group = weak.lock();
      if (auto backend = group ? supervised(*group) : nullptr) backends.push_back(std::move(backend));
    }
    return backends;
  }

  void check_groups() {
    for (const auto& backend : open_groups()) {
      if (const auto failure = backend->failure())
        fail({settings_.rank, "could not communicate. " + *failure});
    }
  }

  // Each on a thread of its own, because one abort may wait for the kernels of another group.
  void interrupt_groups(const Failure& failure) const {
    for (const auto& backend : open_groups()) {
      std::thread([backend, reason = c10::str("rank ", failure.rank, " ", failure.text)] {
        try {
          backend->interrupt(reason);
        } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
                                       // The first failure is the one to report.
        }
      }).detach();
    }
  }

  int32_t find_laggard() const {
    const Peer* slowest = nullptr;
    int64_t furthest = progress_;
    for (const Peer& peer : peers_) {
      if (peer.rank == kNobody) continue;
      if (!peer.socket || peer.silent_beats > kBeatsUntilSuspect) return peer.rank;
      if (slowest == nullptr || peer.progress < slowest->progress) slowest = &peer;
      furthest = std::max(furthest, peer.progress);
    }
    if (settings_.rank != 0) return told_laggard_;
    if (slowest != nullptr && slowest->progress < furthest) return slowest->rank;
    return progress_ < furthest ? 0 : kNobody;
  }

  // Gives whether this is the first failure. The rest follow from it.
  bool fail(const Failure& failure) {
    if (failure_) return false;
    failure_ = failure;
    has_failed_ = true;
    deadline_ = Clock::now() + settings_.grace;
    tell_all({Kind::kFailure, failure.rank}, failure.text);
    failed_.notify_all();
    interrupt_groups(failure);
    return true;
  }

  void tell_all(const Frame& frame, const std::string& text = "") const {
    for (const Peer& peer : peers_) {
      if (peer.rank != kNobody) peer.send(frame, text);
    }
  }

  void give_up() {
    deadline_.reset();
    for (const int64_t child : settings_.children) {
      // The id of a child that has been reaped may be another process's by now.
      siginfo_t status{};
      if (waitid(P_PID, static_cast<id_t>(child), &status, WEXITED | WNOHANG | WNOWAIT) == 0) {
        kill(static_cast<pid_t>(child), SIGKILL);
      }
    }
    if (settings_.spared || !failure_) return;
    const auto message = c10::str("Fulmen is ending rank ", settings_.rank, ", because rank ", failure_->rank,
                                  " ", failure_->text, "\n");
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, message.data(), message.size());
    _exit(1);
  }

  const Settings settings_;
  std::atomic<int64_t> progress_ = 0;
  std::atomic<bool> has_failed_ = false;

  std::mutex mutex_;
  std::condition_variable failed_;
  Socket listener_;
  std::vector<Peer> peers_;
  std::vector<c10::weak_intrusive_ptr<c10d::ProcessGroup>> groups_;
  int32_t told_laggard_ = kNobody;
  std::optional<Failure> failure_;
  std::optional<Clock::time_point> deadline_;
  std::jthread thread_;  // Last, so that it is joined before the rest goes.
};

using Guard = Closable<std::shared_ptr<Watchdog>>;

}  // namespace

template <>
struct Convert<Guard> : ConvertOpaque<Guard, 0xc95f1e08b37a62d4> {};

template <>
struct Convert<Failure> {
  static Napi::Value write(Napi::Env env, const Failure& failure) {
    auto object = Napi::Object::New(env);
    object.Set("rank", failure.rank);
    object.Set("text", failure.text);
    return object;
  }
};

void export_watchdog(Exports& exports) {
  exports.function("startWatchdog", [](const std::string& host, int64_t port, int64_t rank, int64_t token,
                                       Milliseconds timeout, Milliseconds grace,
                                       const std::vector<int64_t>& children, bool spared) {
    const Settings settings{static_cast<int32_t>(rank), token, timeout, grace, children, spared};
    return Guard(std::make_shared<Watchdog>(host, checked_port(port), settings));
  });
  exports.function("watchdogPort", [](const Guard& watchdog) { return int64_t{watchdog->port()}; });
  exports.function("watchdogSupervise",
                   [](const Guard& watchdog, const Group& group) { watchdog->supervise(group.get()); });
  exports.function("watchdogAdvance", [](const Guard& watchdog) { return watchdog->advance(); });
  exports.function("watchdogReport", [](const Guard& watchdog, int64_t rank, const std::string& text) {
    watchdog->report({static_cast<int32_t>(rank), text});
  });
  exports.function("watchdogFailure",
                   [](const Guard& watchdog, Milliseconds patience) { return watchdog->failure(patience); });
  exports.function("watchdogLaggard", [](const Guard& watchdog) { return int64_t{watchdog->laggard()}; });
  exports.function("closeWatchdog", [](const Guard& watchdog) { watchdog.close(); });
}

}  // namespace fulmen
