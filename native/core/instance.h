// The state of one load of the addon. Each worker thread and each jest file has its own.
#pragma once

#include <c10/util/Exception.h>
#include <napi.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "core/callback.h"
#include "core/tensor_table.h"

namespace fulmen {

class Collector;

// What may put calls off, as `native/capture` does for a compiled step.
class Deferrer {
 public:
  // Runs the calls that it has put off, because the addon's `function` is about to depend on them.
  virtual void settle(const char* function) = 0;

 protected:
  ~Deferrer() = default;
};

class Instance final : public c10::WarningHandler {
 public:
  explicit Instance(Napi::Env env);

  static Instance& of(Napi::Env env) { return *env.GetInstanceData<Instance>(); }

  // The instance whose call this thread is serving, for code that libtorch calls. Null if there is none.
  static Instance* current();

  // `host` makes errors, so that they belong to the wrapper's realm, and does what else only JavaScript can.
  // It is held weakly: the addon must not keep a finished jest file alive.
  void attach(Napi::Object host);

  // Returns null if the host is gone or threw.
  napi_value call_host(const char* method, const std::vector<std::string>& arguments) noexcept;

  // Turns the C++ exception in flight into a pending JavaScript one. Call it from a catch block.
  void throw_current_exception() noexcept;

  // The JavaScript stack at this moment.
  std::string stack();

  void process(const c10::Warning& warning) override;

  const Napi::Env env;
  TensorTable tensors;
  const std::shared_ptr<CallbackHome> callbacks;
  std::shared_ptr<Collector> collector;  // Only the core addon has one.
  Deferrer* deferrer = nullptr;          // Set while calls may be put off.

 private:
  void raise(const char* kind, const char* message) noexcept;

  Napi::ObjectReference host_;
};

// While one lives no call is put off, so the hooks that libtorch calls see tensors that have their elements.
class Immediately {
 public:
  explicit Immediately(Instance& instance)
      : instance_(instance), deferrer_(std::exchange(instance.deferrer, nullptr)) {}
  ~Immediately() { instance_.deferrer = deferrer_; }
  Immediately(const Immediately&) = delete;
  Immediately& operator=(const Immediately&) = delete;

 private:
  Instance& instance_;
  Deferrer* deferrer_;
};

}  // namespace fulmen
