// Batches of images in either layout, and the windows that slide over them.
#pragma once

#include <optional>

#include "kernels/vector/matrix.h"

namespace fulmen::kernels {

template <typename T>
struct ImagesOf {
  Strided<T> first;  // The first image, with a row for each pixel and a column for each channel.
  Index count, image_stride, height, width;

  Index channels() const { return first.columns; }

  Strided<T> operator[](Index image) const {
    Strided<T> pixels = first;
    pixels.data += image * image_stride;
    return pixels;
  }

  ImagesOf some_channels(Index begin, Index limit) const {
    return {first.some_columns(begin, limit), count, image_stride, height, width};
  }
};

using Images = ImagesOf<float>;
using ConstImages = ImagesOf<const float>;

// Whether `view` has four dimensions, and its pixels are evenly spaced.
template <typename T>
bool holds_images(const View<T>& view) {
  return view.dims() == 4 &&
         (view.sizes[2] == 1 || view.sizes[3] == 1 || view.strides[2] == view.sizes[3] * view.strides[3]);
}

template <typename T>
ImagesOf<T> images_of(const View<T>& view) {
  const Index height = view.sizes[2], width = view.sizes[3];
  const Strided<T> first{view.data, height * width, view.sizes[1], view.strides[width == 1 ? 2 : 3],
                         view.strides[1]};
  return {first, view.sizes[0], view.strides[0], height, width};
}

inline Dims image_strides(const Dims& sizes, bool channels_last) {
  const Index channels = sizes[1], width = sizes[3], pixels = sizes[2] * width;
  return channels_last ? Dims{pixels * channels, 1, width * channels, channels}
                       : Dims{channels * pixels, pixels, width, 1};
}

// How a window slides along one axis of an image.
struct Axis {
  Index length, size, stride, padding, dilation;

  Index reach() const { return ((size - 1) * dilation) + 1; }
  Index positions() const { return ((length + (2 * padding) - reach()) / stride) + 1; }

  // Where in the image a tap of the window lies. It may be outside.
  Index source(Index position, Index tap) const { return (position * stride) - padding + (tap * dilation); }
  bool has(Index source) const { return source >= 0 && source < length; }
};

struct Window {
  Axis down, across;

  // Nothing when the arguments are not those of a window that fits the images. A list of one serves both
  // axes.
  static std::optional<Window> over(const Input& images, const Dims& size, const Dims& stride,
                                    const Dims& padding, const Dims& dilation) {
    // Below this bound, no product of two of them overflows.
    constexpr Index kLimit = Index{1} << 24;
    const auto valid = [](const Dims& pair, Index least) {
      return (pair.size() == 1 || pair.size() == 2) &&
             std::ranges::all_of(pair, [=](Index value) { return value >= least && value < kLimit; });
    };
    if (!holds_images(images) || !valid(size, 1) || !valid(stride, 1) || !valid(padding, 0) ||
        !valid(dilation, 1))
      return {};
    const Window window{{images.sizes[2], size[0], stride[0], padding[0], dilation[0]},
                        {images.sizes[3], size.back(), stride.back(), padding.back(), dilation.back()}};
    const auto fits = [](const Axis& axis) { return axis.reach() <= axis.length + (2 * axis.padding); };
    if (!fits(window.down) || !fits(window.across) || images.sizes[2] * images.sizes[3] >= kLimit) return {};
    return window;
  }

  Index taps() const { return down.size * across.size; }
  Index positions() const { return down.positions() * across.positions(); }
};

}  // namespace fulmen::kernels
