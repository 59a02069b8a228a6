// Elementary functions of a vector, each good to a few units in the last place. All pass a NaN on.
#pragma once

#include <numbers>

#include "kernels/vector/simd.h"

namespace fulmen::kernels {

// e^x as `power * (1 + excess)`, where `power` is one of two. It holds for x up to 88.
struct Exponential {
  Vec power;
  Vec excess;

  FULMEN_INLINE explicit Exponential(Vec x) {
    // A float of this size has no fraction, so adding it rounds, and leaves the integer in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    constexpr float kLn2High = 0x1.62e4p-1F;
    constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
    // Here the exponent reaches -127, whose bits spell zero.
    x = max(broadcast(-88), x);
    const Vec rounded = (x * std::numbers::log2e_v<float>)+kRounder;
    const Vec exponent = rounded - kRounder;
    const Vec r = x - (exponent * kLn2High) - (exponent * kLn2Low);
    power = as_floats(((as_bits(rounded) + 127) & 0xff) << 23);
    const Vec high_terms = 1.F / 24 + r * (1.F / 120 + r * (1.F / 720 + r * (1.F / 5040)));
    excess = r + r * r * (0.5F + r * (1.F / 6 + r * high_terms));
  }
};

FULMEN_INLINE Vec exp(Vec x) {
  const Exponential e(x);
  return (e.power * e.excess) + e.power;
}

FULMEN_INLINE Vec logistic(Vec x) {
  const Vec e = exp(-abs(x));
  return (x < 0 ? e : broadcast(1)) / (1 + e);
}

// From e^x - 1, which keeps its digits near zero.
FULMEN_INLINE Vec hyperbolic_tangent(Vec x) {
  const Exponential e(-2 * abs(x));
  const Vec less_one = (e.power * e.excess) + (e.power - 1);
  const Vec negative = less_one / (less_one + 2);
  return x < 0 ? negative : -negative;
}

// The standard normal distribution at x.
struct Normal {
  Vec density;
  Vec cumulative;

  // Formula 26.2.17 of Abramowitz and Stegun, whose error is under 7.5e-8.
  FULMEN_INLINE explicit Normal(Vec x) {
    density = exp(x * x * -0.5F) * (std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>);
    const Vec t = 1 / (1 + 0.2316419F * abs(x));
    const Vec series =
        0.319381530F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F)));
    const Vec tail = density * t * series;
    cumulative = x < 0 ? tail : 1 - tail;
  }
};

}  // namespace fulmen::kernels
