// A captured program: a plain list of operators below autograd, over values that lie in buffers.
//
// Views have no nodes. A value says where in its buffer it lies, so a view is one more value of that buffer,
// and a write through it is seen by the others. The nodes must therefore run in order.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "capture/boxed.h"
#include "core/modes.h"

namespace fulmen::capture {

// Where a tensor's elements lie in its storage.
struct Geometry {
  explicit Geometry(const at::Tensor& tensor)
      : sizes(tensor.sizes()),
        strides(tensor.strides()),
        offset(tensor.storage_offset()),
        dtype(tensor.scalar_type()) {}

  // Whether `tensor` has this geometry, at any offset.
  bool is_like(const at::Tensor& tensor) const {
    return tensor.scalar_type() == dtype && tensor.sizes().equals(sizes) && tensor.strides().equals(strides);
  }
  bool is_that_of(const at::Tensor& tensor) const {
    return is_like(tensor) && tensor.storage_offset() == offset;
  }

  // A tensor that lies so in `storage`, on its device, with no history.
  at::Tensor over(c10::Storage storage, bool is_inference = false) const;

  c10::DimVector sizes;
  c10::DimVector strides;
  int64_t offset;
  at::ScalarType dtype;
};

inline int64_t byte_offset(const at::Tensor& tensor) {
  return tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
}

// One storage.
struct Buffer {
  enum class Kind {
    kInput,     // The caller's: a batch, a parameter, an optimizer's state, or a number as a 0-d tensor.
    kConstant,  // A number that libtorch made a tensor of.
    kResult,    // The node that creates it returns it.
    kScratch,   // It is allocated bare, and nodes write to it.
  };

  Kind kind;
  size_t bytes;
  at::Device device = at::kCPU;
  c10::Allocator* allocator = nullptr;  // Where its memory came from, which on the host may be pinned.
  int input = -1;                       // For an input, which of the caller's tensors lies in it,
  int64_t origin = 0;  // and at which byte it lay in the recording. The buffer's values move with it.
  c10::Storage constant{};
};

struct Value {
  int buffer;
  Geometry geometry;
  // Kernels look at these two, to choose an algorithm or a dtype.
  bool requires_grad;
  bool is_wrapped_number;
};

struct Node {
  c10::OperatorHandle op;
  c10::DispatchKeySet keys;  // Those left to dispatch on.
  Modes modes;
  int call;                     // Which of JavaScript's calls it is a part of.
  Stack arguments;              // Blanked out.
  std::vector<int> operands{};  // The value of each tensor among the arguments,
  std::vector<int> results{};   // and among the results.
  std::vector<int> numbers{};   // The positions of the arguments that each run takes anew from the call.
  bool is_read = false;         // Whether its result is a number for JavaScript.
  // The buffers that are first and last used here, apart from inputs and constants. A run may be asked to
  // keep any buffer, since JavaScript may hold any tensor that it was given.
  std::vector<int> creates{};
  std::vector<int> frees{};
  std::vector<int> undefined_results{};  // The positions of the tensors that it leaves undefined.
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Value> values;
  std::vector<Node> nodes;
};

}  // namespace fulmen::capture
