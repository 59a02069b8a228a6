// Stores and process groups as JavaScript holds them. Either addon makes a group, and core uses it.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "distributed/closable.h"

namespace fulmen {

using Store = Closable<c10::intrusive_ptr<c10d::Store>>;
using Group = Closable<c10::intrusive_ptr<c10d::ProcessGroup>>;

template <>
struct Convert<Store> : ConvertOpaque<Store, 0x41c7e95d20ab83f6> {};

template <>
struct Convert<Group> : ConvertOpaque<Group, 0xb6082f7ac4d1395e> {};

// A back end whose collectives are kernels. One that fails does not throw: it is aborted, and its output is
// garbage. One whose peer has died does not fail either, and blocks whoever waits for the GPU.
class Supervised {
 public:
  virtual ~Supervised() = default;

  // What has gone wrong, if anything has. Whoever has waited for a result asks afterwards.
  virtual std::optional<std::string> failure() = 0;
  // Ends the collectives in flight and refuses later ones. Any thread may call it.
  virtual void interrupt(const std::string& reason) = 0;
};

// The back end of `group`, if it is one of those. It keeps the back end alive.
inline std::shared_ptr<Supervised> supervised(const c10d::ProcessGroup& group) {
  const auto backend = group.getDefaultBackend();
  auto* found = dynamic_cast<Supervised*>(backend.get());
  return found ? std::shared_ptr<Supervised>(found, [backend](Supervised*) {}) : nullptr;
}

// Back ends index arrays with a rank, and do not all check it.
inline int checked_rank(int64_t rank, int64_t size) {
  TORCH_CHECK_INDEX(rank >= 0 && rank < size && size <= INT32_MAX, "There is no rank ", rank,
                    " in a group of ", size, ".");
  return static_cast<int>(rank);
}

// The group that sends tensors on these kinds of device through `backend`.
inline Group group_over(const c10::intrusive_ptr<c10d::Backend>& backend,
                        const c10::intrusive_ptr<c10d::Store>& store,
                        std::initializer_list<c10::DeviceType> devices) {
  const auto type = c10d::ProcessGroup::strToBackendType(backend->getBackendName());
  auto group = c10::make_intrusive<c10d::ProcessGroup>(store, backend->getRank(), backend->getSize());
  group->setDefaultBackend(type);
  for (const c10::DeviceType device : devices) group->setBackend(device, type, backend);
  return Group(std::move(group));
}

}  // namespace fulmen
