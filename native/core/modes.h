// The switches of one thread that decide what an operator does.
#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/core/ScalarType.h>

namespace fulmen {

struct Modes {
  static Modes current();
  void apply() const;
  bool operator==(const Modes&) const = default;

  c10::DispatchKeySet included;
  c10::DispatchKeySet excluded;  // Autocast is on where its key is not among these.
  bool is_grad_enabled;
  bool is_inference;
  c10::ScalarType cpu_autocast_dtype;
  c10::ScalarType cuda_autocast_dtype;
};

// Puts the modes back as they were when it was made.
class KeepModes {
 public:
  KeepModes() = default;
  ~KeepModes() { modes_.apply(); }
  KeepModes(const KeepModes&) = delete;
  KeepModes& operator=(const KeepModes&) = delete;

 private:
  Modes modes_ = Modes::current();
};

}  // namespace fulmen
