// Objects that hold sockets or threads, which JavaScript closes without waiting for the garbage collector.
#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include "core/convert.h"

namespace fulmen {

// Every copy names the same `Pointer`, so closing one closes all.
template <typename Pointer>
class Closable {
 public:
  explicit Closable(Pointer object) : slot_(std::make_shared<Pointer>(std::move(object))) {}

  Pointer get() const {
    TORCH_CHECK(*slot_, "This store, process group or reducer has been closed.");
    return *slot_;
  }
  Pointer operator->() const { return get(); }

  // Gives up the object, which ends when the caller drops it.
  Pointer close() const { return std::exchange(*slot_, Pointer()); }

 private:
  std::shared_ptr<Pointer> slot_;
};

using Milliseconds = std::chrono::milliseconds;

template <>
struct Convert<Milliseconds> {
  static Milliseconds read(Napi::Value value) {
    const int64_t count = Convert<int64_t>::read(value);
    TORCH_CHECK_INDEX(count >= 0 && count <= INT32_MAX, "A timeout of ", count, " ms is out of range.");
    return Milliseconds(count);
  }
};

}  // namespace fulmen
