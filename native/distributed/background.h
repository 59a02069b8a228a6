// Waits for other processes on a thread of its own. libuv's pool would not do: it is small, and the process
// cannot exit while one of its threads is waiting.
#pragma once

#include <napi.h>

#include <functional>
#include <utility>

#include "core/convert.h"

namespace fulmen {

// Makes a task's result into a JavaScript value, back on the JavaScript thread.
using Delivery = std::function<Napi::Value(Napi::Env)>;

template <typename T>
Delivery deliver(T result) {
  return [result = std::move(result)](Napi::Env env) { return write(env, result); };
}

// Runs `task`, and then calls `done(error)` or `done(null, result)`. It does not keep the event loop alive,
// so JavaScript can give up on a task that will never end.
void in_background(Napi::Value done, std::function<Delivery()> task);

}  // namespace fulmen
