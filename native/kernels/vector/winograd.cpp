// An output tile of 4x4 is A'[(G w G') * (B' x B)]A, where x is the 6x6 input tile and * multiplies point by
// point. Summed over input channels, each of the 36 points is a matrix product of tiles by channels with
// channels by filters. Vectors run across channels throughout, so images pass through a buffer of one panel
// of channels.
#include "kernels/vector/winograd.h"

#include <numbers>
#include <vector>

#include "kernels/vector/simd.h"

namespace fulmen::kernels::winograd {
namespace {

constexpr Index kTile = 4, kSide = 6, kPoints = kSide * kSide, kTaps = 9;

template <size_t kCount>
using Line = std::array<Vec, kCount>;

// The matrices, for the points 0, a, -a, b, -b and infinity. The weights' gradient takes the transposes of A'
// and G. The usual points, 1 and 2, save a few multiplications and lose far more to rounding.
constexpr float kPointB = std::numbers::sqrt2_v<float>, kPointA = kPointB / 2;
// G divides each point's row by the product of its distances from the other points.
constexpr float kScaleA = -2.F / 3, kScaleB = 1.F / 6;

constexpr auto kBTransposed = [](const Line<6>& x) {
  const Vec even_a = x[4] - (2 * x[2]), odd_a = x[3] - (2 * x[1]);
  const Vec even_b = x[4] - (0.5F * x[2]), odd_b = x[3] - (0.5F * x[1]);
  return Line<6>{x[0] + x[4] - (2.5F * x[2]), even_a + (kPointA * odd_a), even_a - (kPointA * odd_a),
                 even_b + (kPointB * odd_b),  even_b - (kPointB * odd_b), x[1] + x[5] - (2.5F * x[3])};
};

constexpr auto kATransposed = [](const Line<6>& x) {
  const Vec even_a = x[1] + x[2], odd_a = kPointA * (x[1] - x[2]);
  const Vec even_b = x[3] + x[4], odd_b = kPointB * (x[3] - x[4]);
  return Line<4>{x[0] + even_a + even_b, odd_a + odd_b, (0.5F * even_a) + (2 * even_b),
                 (0.5F * odd_a) + (2 * odd_b) + x[5]};
};

constexpr auto kA = [](const Line<4>& x) {
  const Vec even_a = x[0] + (0.5F * x[2]), odd_a = kPointA * (x[1] + 0.5F * x[3]);
  const Vec even_b = x[0] + (2 * x[2]), odd_b = kPointB * (x[1] + 2 * x[3]);
  return Line<6>{x[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, x[3]};
};

constexpr auto kG = [](const Line<3>& x) {
  const Vec even_a = kScaleA * (x[0] + 0.5F * x[2]), odd_a = kScaleA * kPointA * x[1];
  const Vec even_b = kScaleB * (x[0] + 2 * x[2]), odd_b = kScaleB * kPointB * x[1];
  return Line<6>{x[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, x[2]};
};

constexpr auto kGTransposed = [](const Line<6>& x) {
  const Vec even_a = kScaleA * (x[1] + x[2]), even_b = kScaleB * (x[3] + x[4]);
  return Line<3>{x[0] + even_a + even_b,
                 (kScaleA * kPointA * (x[1] - x[2])) + (kScaleB * kPointB * (x[3] - x[4])),
                 (0.5F * even_a) + (2 * even_b) + x[5]};
};

// A square of panels. Strides count floats.
template <typename T>
struct Square {
  T* data;
  Index row_stride, column_stride;

  T* at(Index row, Index column) const { return data + (row * row_stride) + (column * column_stride); }
};

// Applies `matrix` to the columns and then to the rows of a square whose side is `kFrom`. It adds `shift`,
// which is one panel, if that is given.
template <Index kFrom, typename Transform, typename Shift = std::nullptr_t>
__attribute__((flatten, noinline)) void transform(Transform matrix, Square<const float> from,
                                                  Square<float> to, Shift shift = nullptr) {
  constexpr Index kTo = std::tuple_size_v<decltype(matrix(Line<kFrom>{}))>;
  for (Index lane = 0; lane < kPanel; lane += kLanes) {
    std::array<Line<kFrom>, kTo> half;
    for (Index column = 0; column < kFrom; ++column) {
      Line<kFrom> line;
#pragma GCC unroll 6
      for (Index row = 0; row < kFrom; ++row) line[row] = load(from.at(row, column) + lane);
      const Line<kTo> result = matrix(line);
#pragma GCC unroll 6
      for (Index row = 0; row < kTo; ++row) half[row][column] = result[row];
    }
    for (Index row = 0; row < kTo; ++row) {
      Line<kTo> result = matrix(half[row]);
#pragma GCC unroll 6
      for (Index column = 0; column < kTo; ++column) {
        if constexpr (!std::is_null_pointer_v<Shift>) result[column] += load(shift + lane);
        store(to.at(row, column) + lane, result[column]);
      }
    }
  }
}

// One matrix for each of the 36 points, with whole panels of columns.
class Points {
 public:
  // The extra line keeps the points of a tile out of each other's set in the cache.
  Points(Index rows, Index columns)
      : width_(round_up(columns, kPanel)),
        stride_(((rows * width_ / kPanel) | 1) * kPanel),
        scratch_(kPoints * stride_) {}

  Matrix matrix(Index point, Index rows) const {
    return dense(scratch_.data() + (point * stride_), rows, width_);
  }

  // All points of the panel that starts `offset` floats into a matrix.
  template <typename T>
  Square<T> square(Index offset) const {
    return {scratch_.data() + offset, kSide * stride_, stride_};
  }

  Index width() const { return width_; }

 private:
  Index width_, stride_;
  Scratch scratch_;
};

// Some rows of tiles in one image.
struct Band {
  Index image, first_row, rows;
  Index first_tile;  // Within its chunk.
};

// Divides the tiles of a batch into bands, and the bands into chunks whose points stay in the cache.
class Tiling {
 public:
  // `channels` counts those of the input and the output.
  Tiling(Index images, Index height, Index width, Index channels)
      : across(divide_up(width, kTile)), down_(divide_up(height, kTile)) {
    constexpr Index kBandTiles = 64, kChunkFloats = Index{256} * 1024, kLeastChunkTiles = 96;
    bands_per_image_ = divide_up(down_, std::max<Index>(kBandTiles / across, 1));
    band_rows = divide_up(down_, bands_per_image_);
    bands_per_image_ = divide_up(down_, band_rows);
    bands_ = images * bands_per_image_;
    const Index tiles = std::max(kChunkFloats / (kPoints * channels), kLeastChunkTiles);
    chunks_ = divide_up(bands_, divide_up(tiles, band_rows * across));
    // A multiple of four divides evenly among the commonest numbers of threads.
    if (chunks_ > 2) chunks_ = std::min(round_up(chunks_, 4), bands_);
  }

  Index chunks() const { return chunks_; }
  Index most_tiles() const { return divide_up(bands_, chunks_) * band_rows * across; }
  Index tiles(Index chunk) const {
    return tiles_before(first_band(chunk + 1)) - tiles_before(first_band(chunk));
  }

  // Calls `body(band, channel, buffer)` for each band of a chunk and each panel of `channels`. The buffer has
  // room for two copies of the panel's pixels in the band, with their margins.
  void for_panels(Index chunk, Index channels, auto body) const {
    const Index first = first_band(chunk), panels = divide_up(channels, kPanel);
    const auto cost = static_cast<double>(500 * band_rows * across);
    parallel((first_band(chunk + 1) - first) * panels, cost, [&](Index begin, Index end) {
      const Scratch buffer(2 * ((band_rows * kTile) + 2) * ((across * kTile) + 2) * kPanel);
      for (Index i = begin; i < end; ++i) {
        const Index band = first + (i / panels), row = band % bands_per_image_ * band_rows;
        body(Band{band / bands_per_image_, row, std::min(band_rows, down_ - row),
                  tiles_before(band) - tiles_before(first)},
             i % panels * kPanel, buffer.data());
      }
    });
  }

  Index across, band_rows;

 private:
  Index first_band(Index chunk) const { return chunk * bands_ / chunks_; }
  Index tiles_before(Index band) const {
    return ((band / bands_per_image_ * down_) + (band % bands_per_image_ * band_rows)) * across;
  }

  Index down_, bands_per_image_, bands_, chunks_;
};

// Calls `body(tile, square)` for each tile of a band, whose pixels are in `buffer` in rows of `width`.
void for_tiles(const Band& band, Index across, float* buffer, Index width, auto body) {
  for (Index row = 0; row < band.rows; ++row) {
    for (Index column = 0; column < across; ++column) {
      body(band.first_tile + (row * across) + column,
           Square<float>{buffer + ((row * width + column) * kTile * kPanel), width * kPanel, kPanel});
    }
  }
}

// Transforms a chunk's tiles, which are `kFrom` pixels wide and start `padding` before the image.
template <Index kFrom, typename Transform>
void to_points(Transform matrix, ConstImages images, Padding padding, const Tiling& tiling, Index chunk,
               const Points& points) {
  tiling.for_panels(chunk, images.channels(), [&](const Band& band, Index channel, float* buffer) {
    const Index height = (band.rows * kTile) + kFrom - kTile, width = (tiling.across * kTile) + kFrom - kTile;
    const Index top = (band.first_row * kTile) - padding.top;
    const Index first = std::max<Index>(top, 0), rows = std::min(top + height, images.height) - first;
    const ConstMatrix pixels =
        images[band.image].some_columns(channel, kPanel).some_rows(first * images.width, rows * images.width);
    if (rows == height && images.width == width) {
      pack_panel(pixels, buffer);
    } else {
      float* unpadded = buffer + (height * width * kPanel);
      pack_panel(pixels, unpadded);
      std::fill(buffer, unpadded, 0.F);
      for (Index row = 0; row < rows; ++row) {
        std::copy_n(unpadded + (row * images.width * kPanel), images.width * kPanel,
                    buffer + (((first - top + row) * width + padding.left) * kPanel));
      }
    }
    for_tiles(band, tiling.across, buffer, width, [&](Index tile, Square<float> square) {
      transform<kFrom>(matrix, {square.data, square.row_stride, kPanel},
                       points.square<float>((tile * points.width()) + channel));
    });
  });
}

void to_images(const Points& points, const float* bias, const Tiling& tiling, Index chunk, Images images) {
  tiling.for_panels(chunk, images.channels(), [&](const Band& band, Index channel, float* buffer) {
    const Index width = tiling.across * kTile, top = band.first_row * kTile;
    const Index rows = std::min(band.rows * kTile, images.height - top);
    const Matrix pixels =
        images[band.image].some_columns(channel, kPanel).some_rows(top * images.width, rows * images.width);
    std::array<float, kPanel> shift{};
    if (bias != nullptr) std::copy_n(bias + channel, pixels.columns, shift.data());
    for_tiles(band, tiling.across, buffer, width, [&](Index tile, Square<float> square) {
      transform<kSide>(kATransposed, points.square<const float>((tile * points.width()) + channel), square,
                       shift.data());
    });
    for (Index row = 1; row < rows && width > images.width; ++row) {
      std::memmove(buffer + (row * images.width * kPanel), buffer + (row * width * kPanel),
                   images.width * kPanel * sizeof(float));
    }
    copy(dense(buffer, pixels.rows, kPanel).some_columns(0, pixels.columns), pixels);
  });
}

// Filters by channels by taps.
template <typename T>
struct Filters {
  T* data;
  Index count, channels, filter_stride, channel_stride, tap_stride;

  Filters some(Index first, Index limit) const {
    return {data + (first * filter_stride),
            std::min(limit, count - first),
            channels,
            filter_stride,
            channel_stride,
            tap_stride};
  }
};

template <typename T>
Filters<T> filters_of(ImagesOf<T> weight) {
  return {weight.first.data,          weight.count,           weight.channels(), weight.image_stride,
          weight.first.column_stride, weight.first.row_stride};
}

// Weights move between their tensor and the points in blocks of a panel of filters by a panel of channels. In
// such a block the filters are adjacent, then the taps, then the channels. This calls `move(in_tensor,
// in_block)` for matrices that cover it, chosen so that each can be copied by vectors.
template <typename T>
void pair_with_block(Filters<T> filters, Index channel, float* block, auto move) {
  const Index channels = std::min(kPanel, filters.channels - channel);
  T* data = filters.data + (channel * filters.channel_stride);
  if (filters.channel_stride == kTaps * filters.tap_stride) {
    return move(Strided<T>{data, channels * kTaps, filters.count, filters.tap_stride, filters.filter_stride},
                Matrix{block, channels * kTaps, filters.count, kPanel});
  }
  for (Index i = 0; i < (filters.tap_stride == 1 ? channels : 0); ++i) {
    move(Strided<T>{data + (i * filters.channel_stride), kTaps, filters.count, 1, filters.filter_stride},
         Matrix{block + (i * kTaps * kPanel), kTaps, filters.count, kPanel});
  }
  for (Index tap = 0; tap < (filters.tap_stride == 1 ? 0 : kTaps); ++tap) {
    move(Strided<T>{data + (tap * filters.tap_stride), channels, filters.count, filters.channel_stride,
                    filters.filter_stride},
         Matrix{block + (tap * kPanel), channels, filters.count, kTaps * kPanel});
  }
}

// Calls `body(filter, channel, block)` for each block of weights.
void for_blocks(Index filters, Index channels, auto body) {
  const Index down = divide_up(channels, kPanel);
  parallel(divide_up(filters, kPanel) * down, 6000, [&](Index begin, Index end) {
    alignas(64) std::array<float, kPanel * kTaps * kPanel> block{};
    for (Index i = begin; i < end; ++i) body(i / down * kPanel, i % down * kPanel, block.data());
  });
}

// Leaves each point as the packed right operand of its product. `flipped` turns each filter by half a turn.
void pack_filters(Filters<const float> filters, bool flipped, const Points& points) {
  for_blocks(filters.count, filters.channels, [&](Index filter, Index channel, float* block) {
    pair_with_block(filters.some(filter, kPanel), channel, block,
                    [](ConstMatrix from, Matrix to) { copy(from, to); });
    for (Index i = 0; i < std::min(kPanel, filters.channels - channel); ++i) {
      const float* taps = block + (i * kTaps * kPanel);
      const Square<const float> square = flipped
                                             ? Square<const float>{taps + (8 * kPanel), -3 * kPanel, -kPanel}
                                             : Square<const float>{taps, 3 * kPanel, kPanel};
      transform<3>(kG, square, points.square<float>((filter * filters.channels) + ((channel + i) * kPanel)));
    }
  });
}

void unpack_filters(const Points& points, Filters<float> filters) {
  for_blocks(filters.count, filters.channels, [&](Index filter, Index channel, float* block) {
    for (Index i = 0; i < std::min(kPanel, filters.channels - channel); ++i) {
      transform<kSide>(kGTransposed, points.square<const float>(((channel + i) * points.width()) + filter),
                       {block + (i * kTaps * kPanel), 3 * kPanel, kPanel});
    }
    pair_with_block(filters.some(filter, kPanel), channel, block,
                    [](Matrix to, Matrix from) { copy(from, to); });
  });
}

// The filters to take at a time, so that their points, which are four times their size, stay in the cache.
Index filters_at_once(Index filters, Index channels) {
  constexpr Index kFloats = Index{2560} * 1024;
  const Index panels = divide_up(filters, kPanel),
              most = std::max<Index>(kFloats / (kPoints * channels * kPanel), 4);
  return divide_up(panels, divide_up(panels, most)) * kPanel;
}

void for_points(Index tiles, Index channels, Index filters, auto body) {
  parallel(kPoints, static_cast<double>(tiles * channels * filters) / (2 * kLanes),
           [&](Index begin, Index end) {
             for (Index point = begin; point < end; ++point) body(point);
           });
}

// Room for the points of one chunk.
class Workspace {
 public:
  Workspace(Index tiles, Index channels, Index filters)
      : inputs(tiles, channels), outputs(tiles, filters), tiles_(tiles) {}

  // Calls `body(item, workspace)` for `count` items. Points that one core writes and another reads are slow,
  // so each thread takes whole items if that keeps all of them busy. Otherwise they share the work within
  // each.
  void share(Index count, auto body) const {
    const auto run = [&](Index begin, Index end, const Workspace& workspace) {
      for (Index item = begin; item < end; ++item) body(item, workspace);
    };
    if (4 * round_up(count, thread_count()) > 5 * count) return run(0, count, *this);
    parallel(count, kInfinity, [&](Index begin, Index end) {
      if (begin == 0) return run(begin, end, *this);
      run(begin, end, Workspace(tiles_, inputs.width(), outputs.width()));
    });
  }

  Points inputs, outputs;

 private:
  Index tiles_;
};

void correlate(ConstImages input, Filters<const float> filters, bool flipped, const float* bias,
               Padding padding, Images out) {
  const Index channels = input.channels(), at_once = filters_at_once(filters.count, channels);
  const Tiling tiling(out.count, out.height, out.width, channels + at_once);
  const Points weights(channels, at_once);
  const Workspace workspace(tiling.most_tiles(), channels, at_once);
  for (Index first = 0; first < filters.count; first += at_once) {
    const Images part = out.some_channels(first, at_once);
    pack_filters(filters.some(first, at_once), flipped, weights);
    workspace.share(tiling.chunks(), [&](Index chunk, const Workspace& own) {
      if (first == 0 || tiling.chunks() > 1)
        to_points<kSide>(kBTransposed, input, padding, tiling, chunk, own.inputs);
      const Index tiles = tiling.tiles(chunk);
      for_points(tiles, channels, part.channels(), [&](Index point) {
        multiply_packed(own.inputs.matrix(point, tiles).some_columns(0, channels),
                        weights.matrix(point, channels).data,
                        own.outputs.matrix(point, tiles).some_columns(0, round_up(part.channels(), kPanel)));
      });
      to_images(own.outputs, bias == nullptr ? bias : bias + first, tiling, chunk, part);
    });
  }
}

// The sums of the weights' gradient that are kept apart, so that threads can take whole chunks. It depends on
// shapes alone, so the result does not depend on the threads.
Index count_shares(Index chunks, Index channels, Index filters) {
  constexpr Index kMostWeights = Index{128} * 128;
  if (channels * filters > kMostWeights) return 1;
  return chunks >= 8 ? 4 : std::min<Index>(chunks, 2);
}

void add_to(Matrix sums, ConstMatrix terms) {
  for (Index row = 0; row < sums.rows; ++row) {
    for_lanes(0, sums.columns, [&](auto lanes) {
      lanes.set(sums.row(row), lanes.get(sums.row(row)) + lanes.get(terms.row(row)));
    });
  }
}

}  // namespace

void convolve(ConstImages input, ConstImages weight, const float* bias, Padding padding, Images out) {
  correlate(input, filters_of(weight), false, bias, padding, out);
}

// This is a convolution too, by the flipped filters, with the roles of filters and channels exchanged.
void input_gradient(ConstImages grad, ConstImages weight, Padding padding, Images input_grad) {
  Filters<const float> filters = filters_of(weight);
  std::swap(filters.count, filters.channels);
  std::swap(filters.filter_stride, filters.channel_stride);
  correlate(grad, filters, true, nullptr, {2 - padding.top, 2 - padding.left}, input_grad);
}

void weight_gradient(ConstImages grad, ConstImages input, Padding padding, Images weight_grad) {
  const Index channels = input.channels(), at_once = filters_at_once(grad.channels(), channels);
  const Tiling tiling(grad.count, grad.height, grad.width, channels + at_once);
  const Index chunks = tiling.chunks(), count = count_shares(chunks, channels, at_once);
  std::vector<Points> shares;
  shares.reserve(count);
  while (std::ssize(shares) < count) shares.emplace_back(channels, at_once);
  const Workspace workspace(tiling.most_tiles(), channels, at_once);

  for (Index first = 0; first < grad.channels(); first += at_once) {
    const ConstImages part = grad.some_channels(first, at_once);
    const Index filters = round_up(part.channels(), kPanel);
    const auto sums_of = [&](Index share, Index point) {
      return shares[share].matrix(point, channels).some_columns(0, filters);
    };
    workspace.share(count, [&](Index share, const Workspace& own) {
      const Index begin = share * chunks / count, end = (share + 1) * chunks / count;
      for (Index chunk = begin; chunk < end; ++chunk) {
        if (first == 0 || chunks > 1)
          to_points<kSide>(kBTransposed, input, padding, tiling, chunk, own.inputs);
        to_points<kTile>(kA, part, {0, 0}, tiling, chunk, own.outputs);
        const Index tiles = tiling.tiles(chunk);
        for_points(tiles, channels, filters, [&](Index point) {
          const Matrix sums = sums_of(share, point);
          multiply(own.inputs.matrix(point, tiles).some_columns(0, channels).transposed(),
                   own.outputs.matrix(point, tiles).some_columns(0, filters), sums,
                   chunk == begin ? ConstMatrix{} : sums);
        });
      }
    });
    for (Index share = 1; share < count; ++share) {
      for (Index point = 0; point < kPoints; ++point) add_to(sums_of(0, point), sums_of(share, point));
    }
    unpack_filters(shares[0], filters_of(weight_grad).some(first, at_once));
  }
}

}  // namespace fulmen::kernels::winograd
