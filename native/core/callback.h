// JavaScript functions that libtorch holds: hooks, custom backward passes and recomputations.
#pragma once

#include <napi.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace fulmen {

// Unwinds libtorch after a callback threw. The JavaScript exception stays pending meanwhile, so the caller
// receives the very object that was thrown, with its stack.
class CallbackThrew : public std::runtime_error {
 public:
  CallbackThrew() : std::runtime_error("A JavaScript callback threw.") {}
};

// The part of a graph that holds a callback: a leaf's TensorImpl, or the nodes with these sequence numbers.
struct Holder {
  const void* leaf = nullptr;
  uint64_t first_node = 0;
  uint64_t end_node = 0;
};

// The thread and environment that callbacks belong to. A graph can outlive the environment, and another
// thread can drop the last reference to it, so deletions go through here.
class CallbackHome {
 public:
  static std::shared_ptr<CallbackHome> open(Napi::Env env);
  explicit CallbackHome(napi_env env) : env_(env) {}

  // Throws unless JavaScript can be called from here.
  Napi::Env enter();
  void discard(napi_ref reference);

  // For `cycles.cpp`. `weaken` gives the function, which can then be collected until `strengthen`.
  const std::unordered_map<napi_ref, Holder>& holders();
  napi_value weaken(napi_ref reference);
  void strengthen();

 private:
  friend class Callback;

  void flush();

  napi_env env_;  // Null once the environment has been torn down.
  const std::thread::id thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::vector<napi_ref> discarded_;
  std::unordered_map<napi_ref, Holder> holders_;
  std::unordered_set<napi_ref> weakened_;
};

// A copyable, strong reference to a function.
class Callback {
 public:
  Callback(std::shared_ptr<CallbackHome> home, Napi::Function function);

  // The environment to build arguments in. Throws on another thread.
  Napi::Env env() const { return home_->enter(); }

  Napi::Value call(std::initializer_list<napi_value> arguments) const;

  // Declares that only `holder` needs the function, so that a cycle through the two can be collected.
  void set_holder(Holder holder) const { home_->holders_[function_.get()] = holder; }

 private:
  std::shared_ptr<CallbackHome> home_;
  std::shared_ptr<napi_ref__> function_;
};

}  // namespace fulmen
