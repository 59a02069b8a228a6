// libtorch contains Gloo but ships none of its headers. This folder declares the little that
// `ProcessGroupGloo.hpp` needs in order to parse. No object of these types is made or measured here.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
