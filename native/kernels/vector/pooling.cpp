// Max pooling. libtorch goes through planes one element at a time; this takes a channel in each lane.
#include "kernels/kernels.h"
#include "kernels/vector/images.h"
#include "kernels/vector/simd.h"

namespace fulmen::kernels {
namespace {

optional<Window> pooling_window(const Input& input, const Dims& size, const Dims& stride, const Dims& padding,
                                const Dims& dilation, bool ceil_mode) {
  if (ceil_mode || !input.contiguous || input.channels_last) return {};
  const optional<Window> window =
      Window::over(input, size, stride.size() == 0 ? size : stride, padding, dilation);
  // Then every position of the window meets the image.
  const auto plain = [](const Axis& axis) { return axis.dilation == 1 && axis.padding <= axis.size / 2; };
  return window && plain(window->down) && plain(window->across) ? window : std::nullopt;
}

Dims pooled_sizes(const Input& input, const Window& window) {
  return {input.sizes[0], input.sizes[1], window.down.positions(), window.across.positions()};
}

// Every array has one vector for each pixel. A place is a pixel's index, which a float holds exactly.
void pool_lanes(const Window& window, const float* pixels, float* maxima, float* places) {
  const Axis down = window.down, across = window.across;
  const Index height = down.positions(), width = across.positions();
  for (Index y = 0; y < height; ++y) {
    const Index top = std::max<Index>(down.source(y, 0), 0),
                bottom = std::min(down.source(y, down.size), down.length);
    for (Index x = 0; x < width; ++x, maxima += kLanes, places += kLanes) {
      const Index left = std::max<Index>(across.source(x, 0), 0);
      const Index right = std::min(across.source(x, across.size), across.length);
      Vec best = broadcast(-kInfinity), place = broadcast(static_cast<float>((top * across.length) + left));
      for (Index row = top; row < bottom; ++row) {
        for (Index pixel = (row * across.length) + left; pixel < (row * across.length) + right; ++pixel) {
          const Vec value = load(pixels + (pixel * kLanes));
          const IntVec wins =
              (value > best) | (value != value);  // NOLINT(misc-redundant-expression): NaN wins.
          best = wins ? value : best;
          place = wins ? broadcast(static_cast<float>(pixel)) : place;
        }
      }
      store(maxima, best);
      store(places, place);
    }
  }
}

}  // namespace

bool max_pool(Results& results, const Input& input, const Dims& size, const Dims& stride, const Dims& padding,
              const Dims& dilation, bool ceil_mode) {
  const optional<Window> window = pooling_window(input, size, stride, padding, dilation, ceil_mode);
  if (!window) return false;
  const Dims sizes = pooled_sizes(input, *window);
  const Index planes = sizes[0] * sizes[1], pixels = input.numel / planes, positions = window->positions();
  const ConstMatrix from = dense(input.data, planes, pixels);
  const Matrix out = dense(results.floats(sizes).data, planes, positions);
  int64_t* indices = results.integers(sizes, image_strides(sizes, false)).data;

  parallel(divide_up(planes, kLanes), 8.0 * static_cast<double>(pixels), [&](Index begin, Index end) {
    const Scratch scratch((pixels + (3 * positions)) * kLanes);
    const Matrix lanes = dense(scratch.data(), pixels, kLanes);
    const Matrix maxima = dense(lanes.row(pixels), positions, kLanes);
    const Matrix places = dense(maxima.row(positions), positions, kLanes);
    const Matrix places_by_plane = dense(places.row(positions), kLanes, positions);
    for (Index first = begin * kLanes; first < std::min(end * kLanes, planes); first += kLanes) {
      const Index count = std::min(kLanes, planes - first);
      copy(from.some_rows(first, count).transposed(), lanes);
      pool_lanes(*window, lanes.data, maxima.data, places.data);
      copy(maxima.some_columns(0, count).transposed(), out.some_rows(first, count));
      copy(places.some_columns(0, count).transposed(), places_by_plane);
      std::transform(places_by_plane.data, places_by_plane.row(count), indices + (first * positions),
                     [](float place) { return static_cast<int32_t>(place); });
    }
  });
  return true;
}

bool max_pool_backward(Results& results, const Input& grad, const Input& input, const Dims& size,
                       const Dims& stride, const Dims& padding, const Dims& dilation, bool ceil_mode,
                       const Integers& indices) {
  const optional<Window> window = pooling_window(input, size, stride, padding, dilation, ceil_mode);
  if (!window || !grad.contiguous || grad.sizes != pooled_sizes(input, *window) ||
      !indices.is_laid_out_as(grad))
    return false;
  const Index planes = input.sizes[0] * input.sizes[1], pixels = input.numel / planes,
              positions = window->positions();
  const Matrix out = dense(results.like(input).data, planes, pixels);
  parallel(planes, static_cast<double>(pixels), [&](Index begin, Index end) {
    for (Index plane = begin; plane < end; ++plane) {
      float* dx = out.row(plane);
      std::fill_n(dx, pixels, 0.F);
      for (Index i = plane * positions; i < (plane + 1) * positions; ++i) {
        const int64_t pixel = indices.data[i];
        if (pixel >= 0 && pixel < pixels) dx[pixel] += grad.data[i];
      }
    }
  });
  return true;
}

}  // namespace fulmen::kernels
