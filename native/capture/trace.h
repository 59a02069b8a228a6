// A program of operators that have yet to run, with the storages and numbers of this one run of it.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "capture/outcome.h"

namespace fulmen::capture {

// What is known of the calls that share a signature.
struct Operation {
  int id;
  std::string call;  // The operator's name, and the user's line at the first such call.
  Outcome outcome;
};

class Trace {
 public:
  // Adds a call, whose arguments on `stack` it replaces by results with no memory. Each operand that is no
  // wrapped number must keep its elements until the trace has run.
  void add(const c10::OperatorHandle& op, const Traits& traits, const Operation& operation, Stack& stack);

  const Program& program() const { return program_; }

  // The call of each node, for messages.
  std::vector<std::string> calls() const;

  // Two traces have the same key if they have the same program. A semicolon ends the part of each node.
  const std::string& key() const { return key_; }

  // The storage of `buffer`, or null if nothing holds it any more.
  const c10::StorageImpl* storage_of(size_t buffer) const;

  // The number that is the argument at `position` of `node`, or an `item` in that.
  at::Scalar argument(size_t node, size_t position, std::optional<size_t> item) const;

  // For each node that is random, a number that was drawn from the default generator as it was called. So
  // putting the generator's state back repeats the draws, as `torch.checkpoint` needs.
  const std::vector<uint64_t>& seeds() const { return seeds_; }

  // The wrapped number that `buffer` is.
  at::Scalar number(size_t buffer) const;

 private:
  struct Holding {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    at::Tensor input;  // Results are not held, so that those which nothing else holds need not be computed.
  };

  int add_buffer(const at::Tensor& tensor, Buffer::Kind kind);
  int add_value(const at::Tensor& tensor, int buffer);
  int add_operand(const at::Tensor& tensor);

  Program program_;
  std::vector<Holding> holdings_;                             // For each buffer.
  std::vector<const Operation*> operations_;                  // For each node.
  std::unordered_map<const c10::StorageImpl*, int> buffers_;  // Wrapped numbers have one for each use.
  std::vector<uint64_t> seeds_;
  std::string key_;
};

}  // namespace fulmen::capture
