// Two-dimensional convolution: by Winograd's method where that applies, and as a matrix product where a
// filter is small, as on the few channels of a network's first layer. libtorch does the rest.
#include "kernels/kernels.h"
#include "kernels/vector/simd.h"
#include "kernels/vector/winograd.h"

namespace fulmen::kernels {
namespace {

struct Convolution {
  Window window;
  Dims output_sizes;
  bool channels_last;
  bool by_winograd;

  winograd::Padding padding() const { return {window.down.padding, window.across.padding}; }
  Images make(Results& results, const Dims& sizes) const {
    return images_of(results.floats(sizes, image_strides(sizes, channels_last)));
  }
};

optional<Convolution> plan(const Input& input, const Input& weight, const Dims& stride, const Dims& padding,
                           const Dims& dilation, bool transposed, const Dims& output_padding, Index groups) {
  if (transposed || groups != 1 || !holds_images(weight) || output_padding != Dims{0, 0}) return {};
  const optional<Window> window =
      Window::over(input, {weight.sizes[2], weight.sizes[3]}, stride, padding, dilation);
  if (!window || weight.sizes[1] != input.sizes[1]) return {};
  const Index filters = weight.sizes[0], channels = weight.sizes[1];
  const Dims sizes = {input.sizes[0], filters, window->down.positions(), window->across.positions()};
  const bool channels_last = input.channels_last || weight.channels_last;

  // Few tiles do not repay transforming the filters, and one that is mostly outside the image wastes its
  // products.
  const auto suits = [](const Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2 &&
           axis.positions() >= 3;
  };
  const bool by_winograd = suits(window->down) && suits(window->across) &&
                           std::min(filters, channels) >= kPanel && sizes[0] * window->positions() >= 256;
  const bool by_product =
      channels * window->taps() <= 80 && weight.contiguous && !channels_last && window->positions() <= 16'384;
  if (!by_winograd && !by_product) return {};
  return Convolution{*window, sizes, channels_last, by_winograd};
}

// The matrix that has a row for each channel and tap, and a column for each position of the window in one
// image.
class Unfolded {
 public:
  Unfolded(const Window& window, Index channels)
      : window_(window), channels_(channels), scratch_(channels * window.taps() * window.positions()) {}

  Matrix matrix() const { return dense(scratch_.data(), channels_ * window_.taps(), window_.positions()); }

  ConstMatrix unfold(ConstMatrix image) const {
    std::fill_n(scratch_.data(), matrix().rows * matrix().columns, 0.F);
    for_runs(image, [](const float* pixels, Index stride, float* run, Index count) {
      if (stride == 1) return for_lanes(0, count, [=](auto lanes) { lanes.set(run, lanes.get(pixels)); });
      for (Index i = 0; i < count; ++i) run[i] = pixels[i * stride];
    });
    return matrix();
  }

  // Adds each element to the pixel that it stands for.
  void fold(Matrix image) const {
    for_runs(image, [](float* pixels, Index stride, const float* run, Index count) {
      for (Index i = 0; i < count; ++i) pixels[i * stride] += run[i];
    });
  }

 private:
  // Calls `body(pixels, stride, run, count)` for each run of elements that come from one row of the image.
  template <typename T>
  void for_runs(Strided<T> image, auto body) const {
    const Axis down = window_.down, across = window_.across;
    const Index height = down.positions(), width = across.positions();
    for (Index row = 0; row < channels_ * window_.taps(); ++row) {
      const Index channel = row / window_.taps(), tap_down = row / across.size % down.size,
                  tap_across = row % across.size;
      Index first = 0, end = width;
      while (first < end && !across.has(across.source(first, tap_across))) ++first;
      while (first < end && !across.has(across.source(end - 1, tap_across))) --end;
      for (Index y = 0; y < height && first < end; ++y) {
        if (!down.has(down.source(y, tap_down))) continue;
        const Index pixel = (down.source(y, tap_down) * across.length) + across.source(first, tap_across);
        body(&image(pixel, channel), across.stride * image.row_stride,
             scratch_.data() + ((row * height + y) * width) + first, end - first);
      }
    }
  }

  Window window_;
  Index channels_;
  Scratch scratch_;
};

// Calls `body(image, unfolded)` for each image.
void for_images(ConstImages input, const Window& window, ConstMatrix filters, auto body) {
  const auto cost =
      static_cast<double>(window.positions() * filters.columns * (filters.rows + kPanel)) / kLanes;
  parallel(input.count, cost, [&](Index begin, Index end) {
    const Unfolded unfolded(window, input.channels());
    for (Index image = begin; image < end; ++image) body(image, unfolded);
  });
}

ConstMatrix filters_of(const Input& weight) {
  return dense(weight.data, weight.sizes[0], weight.numel / weight.sizes[0]);
}

// Each image has a share of its own in a sum over the batch, so the result does not depend on the threads.
void bias_gradient(ConstImages grad, float* bias_grad) {
  const Scratch scratch(grad.count * grad.channels());
  const Matrix shares = dense(scratch.data(), grad.count, grad.channels());
  parallel(grad.count, static_cast<double>(grad.first.rows * grad.channels()) / 2,
           [&](Index begin, Index end) {
             for (Index image = begin; image < end; ++image) {
               const ConstMatrix pixels = grad[image];
               if (pixels.row_stride != 1) sum_rows(pixels, shares.row(image));
               for (Index channel = 0; channel < pixels.columns && pixels.row_stride == 1; ++channel) {
                 const float* plane = &pixels(0, channel);
                 shares(image, channel) =
                     static_cast<float>(sum_of(0, pixels.rows, [=](auto lanes) { return lanes.get(plane); }));
               }
             }
           });
  sum_rows(shares, bias_grad);
}

void weight_gradient_by_product(ConstImages grad, ConstImages input, const Window& window,
                                ConstMatrix filters, float* weight_grad) {
  const Scratch scratch(input.count * filters.rows * filters.columns);
  const Matrix shares = dense(scratch.data(), input.count, filters.rows * filters.columns);
  for_images(input, window, filters, [&](Index image, const Unfolded& unfolded) {
    multiply(grad[image].transposed(), unfolded.unfold(input[image]).transposed(),
             dense(shares.row(image), filters.rows, filters.columns));
  });
  sum_rows(shares, weight_grad);
}

}  // namespace

bool convolution(Results& results, const Input& input, const Input& weight, const optional<Input>& bias,
                 const Dims& stride, const Dims& padding, const Dims& dilation, bool transposed,
                 const Dims& output_padding, Index groups) {
  const auto conv = plan(input, weight, stride, padding, dilation, transposed, output_padding, groups);
  if (!conv || (bias && !bias->is_vector_of(weight.sizes[0]))) return false;
  const ConstImages x = images_of(input);
  const Images y = conv->make(results, conv->output_sizes);
  const float* shifts = bias ? bias->data : nullptr;
  if (conv->by_winograd) {
    winograd::convolve(x, images_of(weight), shifts, conv->padding(), y);
    return true;
  }
  const ConstMatrix filters = filters_of(weight),
                    addend{shifts, filters.rows, conv->window.positions(), 1, 0};
  for_images(x, conv->window, filters, [&](Index image, const Unfolded& unfolded) {
    multiply(filters, unfolded.unfold(x[image]), y[image].transposed(), addend);
  });
  return true;
}

bool convolution_backward(Results& results, const Input& grad, const Input& input, const Input& weight,
                          const optional<Dims>& /*bias_sizes*/, const Dims& stride, const Dims& padding,
                          const Dims& dilation, bool transposed, const Dims& output_padding, Index groups,
                          Wanted wanted) {
  const auto conv = plan(input, weight, stride, padding, dilation, transposed, output_padding, groups);
  if (!conv || grad.sizes != conv->output_sizes || !holds_images(grad)) return false;
  const ConstImages x = images_of(input), dy = images_of(grad);
  if (dy.first.row_stride != 1 && dy.first.column_stride != 1) return false;

  if (!wanted.input) {
    results.skip();
  } else if (const Images dx = conv->make(results, input.sizes); conv->by_winograd) {
    winograd::input_gradient(dy, images_of(weight), conv->padding(), dx);
  } else {
    for_images(x, conv->window, filters_of(weight), [&](Index image, const Unfolded& unfolded) {
      multiply(filters_of(weight).transposed(), dy[image].transposed(), unfolded.matrix());
      std::fill_n(dx[image].data, dx.image_stride, 0.F);
      unfolded.fold(dx[image]);
    });
  }

  if (!wanted.weight) {
    results.skip();
  } else if (const Images dw = conv->make(results, weight.sizes); conv->by_winograd) {
    winograd::weight_gradient(dy, x, conv->padding(), dw);
  } else {
    weight_gradient_by_product(dy, x, conv->window, filters_of(weight), dw.first.data);
  }

  if (float* db = results.floats_if(wanted.bias, {dy.channels()})) bias_gradient(dy, db);
  return true;
}

}  // namespace fulmen::kernels
