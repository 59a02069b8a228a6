// Vectors of floats, for AVX2 and NEON alike. Only this file knows which of them is in use.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include <cstring>
#include <limits>

#include "kernels/view.h"

// A vector that crosses a call goes through memory, so whatever handles one is inlined.
#define FULMEN_INLINE inline __attribute__((always_inline))

namespace fulmen::kernels {

#ifdef __AVX2__
constexpr Index kLanes = 8;
#else
constexpr Index kLanes = 4;
#endif

constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Vec = float __attribute__((vector_size(kLanes * sizeof(float))));
using IntVec = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

FULMEN_INLINE Vec broadcast(float value) {
  return value - Vec{};
}

FULMEN_INLINE Vec load(const float* from) {
  Vec value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

FULMEN_INLINE void store(float* to, Vec value) {
  std::memcpy(to, &value, sizeof value);
}

FULMEN_INLINE Vec as_floats(IntVec bits) {
  return __builtin_bit_cast(Vec, bits);
}

FULMEN_INLINE IntVec as_bits(Vec value) {
  return __builtin_bit_cast(IntVec, value);
}

// True in the first `count` lanes.
FULMEN_INLINE IntVec first_lanes(Index count) {
#ifdef __AVX2__
  return IntVec{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
#else
  return IntVec{0, 1, 2, 3} < static_cast<int32_t>(count);
#endif
}

// Reads no more than `count` floats. The other lanes are zero.
FULMEN_INLINE Vec load_first(const float* from, Index count) {
#ifdef __AVX2__
  return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, first_lanes(count)));
#else
  Vec value{};
  for (Index lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
#endif
}

// `count` is less than `kLanes`. AVX2's masked store takes dozens of cycles on AMD's processors.
FULMEN_INLINE void store_first(float* to, Vec value, Index count) {
  std::array<float, kLanes> lanes;
  store(lanes.data(), value);
  Index done = 0;
#pragma GCC unroll 3
  for (Index piece = kLanes / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to + done, lanes.data() + done, piece * sizeof(float));
    done += piece;
  }
}

// Gives `b` when either is NaN.
FULMEN_INLINE Vec max(Vec a, Vec b) {
  return a > b ? a : b;
}

FULMEN_INLINE Vec abs(Vec x) {
  return as_floats(as_bits(x) & std::numeric_limits<int32_t>::max());
}

#ifdef __AVX2__

FULMEN_INLINE Vec sqrt(Vec x) {
  return _mm256_sqrt_ps(x);
}

FULMEN_INLINE float total(Vec x) {
  __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}

FULMEN_INLINE float largest(Vec x) {
  __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  half = _mm_max_ps(half, _mm_movehl_ps(half, half));
  return std::max(half[0], half[1]);
}

// Transposes a square of `kLanes` rows.
FULMEN_INLINE void transpose(const float* from, Index from_stride, float* to, Index to_stride) {
#pragma GCC unroll 2
  for (Index column = 0; column < kLanes; column += 4, from += 4, to += 4 * to_stride) {
    // Loading row i beside row i + 4 leaves a 4x4 transposition in each half of the vectors.
    const auto rows = [&](Index i) {
      return _mm256_loadu2_m128(from + ((i + 4) * from_stride), from + (i * from_stride));
    };
    const Vec a = rows(0), b = rows(1), c = rows(2), d = rows(3);
    const Vec ab_low = _mm256_unpacklo_ps(a, b), ab_high = _mm256_unpackhi_ps(a, b);
    const Vec cd_low = _mm256_unpacklo_ps(c, d), cd_high = _mm256_unpackhi_ps(c, d);
    store(to, _mm256_shuffle_ps(ab_low, cd_low, _MM_SHUFFLE(1, 0, 1, 0)));
    store(to + to_stride, _mm256_shuffle_ps(ab_low, cd_low, _MM_SHUFFLE(3, 2, 3, 2)));
    store(to + (2 * to_stride), _mm256_shuffle_ps(ab_high, cd_high, _MM_SHUFFLE(1, 0, 1, 0)));
    store(to + (3 * to_stride), _mm256_shuffle_ps(ab_high, cd_high, _MM_SHUFFLE(3, 2, 3, 2)));
  }
}

#else

FULMEN_INLINE Vec sqrt(Vec x) {
  return vsqrtq_f32(x);
}

FULMEN_INLINE float total(Vec x) {
  return vaddvq_f32(x);
}

FULMEN_INLINE float largest(Vec x) {
  return vmaxnmvq_f32(x);
}

FULMEN_INLINE void transpose(const float* from, Index from_stride, float* to, Index to_stride) {
  const float32x4x2_t ac = vzipq_f32(load(from), load(from + (2 * from_stride)));
  const float32x4x2_t bd = vzipq_f32(load(from + from_stride), load(from + (3 * from_stride)));
  const float32x4x2_t low = vzipq_f32(ac.val[0], bd.val[0]), high = vzipq_f32(ac.val[1], bd.val[1]);
  store(to, low.val[0]);
  store(to + to_stride, low.val[1]);
  store(to + (2 * to_stride), high.val[0]);
  store(to + (3 * to_stride), high.val[1]);
}

#endif

// A vector's place in an array.
struct WholeLanes {
  Index at;

  FULMEN_INLINE Vec get(const float* array) const { return load(array + at); }
  FULMEN_INLINE void set(float* array, Vec value) const { store(array + at, value); }
  FULMEN_INLINE Vec padded(Vec value, float /*padding*/) const { return value; }
};

// The same at an array's end, where only `count` lanes exist.
struct SomeLanes {
  Index at;
  Index count;

  FULMEN_INLINE Vec get(const float* array) const { return load_first(array + at, count); }
  FULMEN_INLINE void set(float* array, Vec value) const { store_first(array + at, value, count); }
  FULMEN_INLINE Vec padded(Vec value, float padding) const {
    return first_lanes(count) ? value : broadcast(padding);
  }
};

// Calls `body(lanes)` for each vector from `begin` up to `end`.
template <typename Body>
__attribute__((flatten)) inline void for_lanes(Index begin, Index end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(WholeLanes{begin});
  if (begin < end) body(SomeLanes{begin, end - begin});
}

// The same over `count` floats on several threads. `cost` is about the cycles that one vector takes.
template <typename Body>
void for_lanes_in_parallel(Index count, double cost, Body body) {
  constexpr Index kLine = 16;
  parallel(divide_up(count, kLine), cost * kLine / kLanes,
           [&](Index begin, Index end) { for_lanes(begin * kLine, std::min(end * kLine, count), body); });
}

// The sum of `term(lanes)` from `begin` up to `end`. It is taken in blocks, so that its error does not grow
// with the length.
template <typename Term>
__attribute__((flatten)) inline double sum_of(Index begin, Index end, Term term) {
  constexpr Index kBlock = 512;
  double sum = 0;
  for (; begin < end; begin += kBlock) {
    Vec partial{};
    for_lanes(begin, std::min(begin + kBlock, end),
              [&](auto lanes) { partial += lanes.padded(term(lanes), 0); });
    sum += total(partial);
  }
  return sum;
}

// It may pass over a NaN.
inline float largest_of(const float* values, Index count) {
  Vec top = broadcast(-kInfinity);
  for_lanes(0, count, [&](auto lanes) { top = max(lanes.padded(lanes.get(values), -kInfinity), top); });
  return largest(top);
}

}  // namespace fulmen::kernels
