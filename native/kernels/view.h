// What a kernel knows of tensors and threads. It includes nothing of libtorch, so kernels compile in seconds.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>

namespace fulmen::kernels {

using Index = int64_t;

constexpr Index divide_up(Index count, Index unit) {
  return (count + unit - 1) / unit;
}

constexpr Index round_up(Index count, Index unit) {
  return divide_up(count, unit) * unit;
}

// Sizes, strides or any other short list of integers.
class Dims {
 public:
  static constexpr Index kCapacity = 6;

  Dims() = default;
  Dims(std::initializer_list<Index> values) {
    for (const Index value : values) push_back(value);
  }

  void push_back(Index value) { values_[size_++] = value; }
  Index size() const { return size_; }
  Index operator[](Index i) const { return values_[i]; }
  Index& operator[](Index i) { return values_[i]; }
  Index back() const { return values_[size_ - 1]; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return begin() + size_; }
  bool operator==(const Dims&) const = default;

 private:
  std::array<Index, kCapacity> values_{};
  Index size_ = 0;
};

// A tensor in host memory, with at least one element.
template <typename T>
struct View {
  T* data = nullptr;
  Dims sizes;
  Dims strides;
  Index numel = 0;
  bool contiguous = false;
  bool dense = false;          // Contiguous in some order of the dimensions.
  bool channels_last = false;  // What libtorch's `suggest_memory_format` says.

  Index dims() const { return sizes.size(); }
  bool is_vector_of(Index count) const { return contiguous && dims() == 1 && numel == count; }

  // Whether both can be walked as flat arrays, in step.
  template <typename U>
  bool is_laid_out_as(const View<U>& other) const {
    return sizes == other.sizes && ((contiguous && other.contiguous) || (dense && strides == other.strides));
  }
};

using Input = View<const float>;
using Output = View<float>;
using Integers = View<const int64_t>;

// Makes an operator's results, one for each call and in the order of its schema.
class Results {
 public:
  virtual Output floats(const Dims& sizes) = 0;
  virtual Output floats(const Dims& sizes, const Dims& strides) = 0;
  virtual View<int64_t> integers(const Dims& sizes, const Dims& strides) = 0;
  // A gradient that was not asked for.
  virtual void skip() = 0;

  Output like(const Input& model) {
    return model.contiguous ? floats(model.sizes) : floats(model.sizes, model.strides);
  }

  // The data of a contiguous result, or null when it is not `wanted`.
  float* floats_if(bool wanted, const Dims& sizes) {
    if (wanted) return floats(sizes).data;
    skip();
    return nullptr;
  }

 protected:
  ~Results() = default;
};

// Uninitialised floats from libtorch's allocator, aligned to a cache line.
class Scratch {
 public:
  explicit Scratch(Index count);
  float* data() const { return memory_.get(); }

 private:
  struct Free {
    void operator()(float* memory) const;
  };
  std::unique_ptr<float, Free> memory_;
};

// Whether libtorch's own kernels use wider vectors than these do.
bool libtorch_is_wider();

Index thread_count();

void fork(Index count, Index grain, void (*body)(Index, Index, void*), void* context);

// Calls `body(begin, end)` over parts of `count` items on libtorch's threads. `cost` is about the cycles that
// one item takes, and work too small to repay a thread stays on this one.
template <typename Body>
void parallel(Index count, double cost, Body body) {
  constexpr double kCyclesWorthAThread = 40'000;
  const auto grain = static_cast<Index>(kCyclesWorthAThread / cost) + 1;
  if (count < 2 * grain) return body(Index{0}, count);
  fork(
      count, grain, [](Index begin, Index end, void* self) { (*static_cast<Body*>(self))(begin, end); },
      &body);
}

}  // namespace fulmen::kernels
