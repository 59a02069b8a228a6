// Scaled dot-product attention over short sequences, whose scores fit the cache for a block of queries.
#include <cmath>

#include "kernels/kernels.h"
#include "kernels/vector/functions.h"
#include "kernels/vector/matrix.h"

namespace fulmen::kernels {
namespace {

// What the forward and backward passes share. Operands are batch by heads by length by width.
class Attention {
 public:
  static bool fits(const Input& query, const Input& key, const Input& value, double dropout, bool causal,
                   const optional<Input>& mask) {
    if (dropout != 0 || query.dims() != 4 || key.dims() != 4 || key.sizes != value.sizes) return false;
    const Index queries = query.sizes[2], keys = key.sizes[2];
    if (query.sizes != Dims{key.sizes[0], key.sizes[1], queries, key.sizes[3]} || query.strides[3] != 1)
      return false;
    // A few queries do not repay transposing the keys, and libtorch's blocks are better for many keys,
    // although they are too large to skip most of what a causal mask hides.
    const Index most_keys = Index{libtorch_is_wider() ? 32 : 192} * (causal ? 4 : 1);
    if (queries < kLanes || keys > most_keys) return false;
    if (!mask) return true;
    if ((mask->dims() != 2 && mask->dims() != 4) || mask->sizes.back() != keys || mask->strides.back() != 1)
      return false;
    for (Index back = 2; back <= mask->dims(); ++back) {
      const Index size = mask->sizes[mask->dims() - back];
      if (size != 1 && size != query.sizes[4 - back]) return false;
    }
    return true;
  }

  Attention(const Input& query, const Input& key, bool causal, const optional<Input>& mask,
            optional<double> scale)
      : heads(query.sizes[1]),
        queries(query.sizes[2]),
        keys(key.sizes[2]),
        width(query.sizes[3]),
        padded_keys(round_up(keys, kPanel)),
        block(causal && keys <= 128 ? 16 : 48),
        scale(static_cast<float>(scale.value_or(1 / std::sqrt(width)))),
        batch_(query.sizes[0]),
        causal_(causal),
        mask_(mask) {}

  // Calls `body(head, scratch)` for each head of each sample. `take` gives out the scratch.
  void for_heads(Index scratch_rows, auto body) const {
    const auto cost = static_cast<double>(queries * keys * (16 + width)) / kLanes;
    parallel(batch_ * heads, cost, [&](Index begin, Index end) {
      const Scratch scratch(scratch_rows * padded_keys);
      std::fill_n(scratch.data(), scratch_rows * padded_keys, 0.F);
      for (Index head = begin; head < end; ++head) body(head, scratch.data());
    });
  }

  Matrix take(float*& scratch, Index rows, Index columns) const {
    return dense(std::exchange(scratch, scratch + (rows * columns)), rows, columns);
  }

  template <typename T>
  Index offset(const View<T>& view, Index head) const {
    return (view.sizes[0] == 1 ? 0 : head / heads * view.strides[0]) +
           (view.sizes[1] == 1 ? 0 : head % heads * view.strides[1]);
  }

  template <typename T>
  Strided<T> of(const View<T>& view, Index head) const {
    return matrix_of(view, view.dims() == 4 ? offset(view, head) : 0);
  }

  // The number of keys that a query may attend to.
  Index visible(Index query) const { return causal_ ? std::min(query + 1, keys) : keys; }

  // The scaled and masked scores of the block of queries from `first` on. The result is as wide as its last
  // row sees, and a key that a row cannot see scores minus infinity, up to the end of a whole vector.
  Matrix score(Index head, Index first, ConstMatrix query, ConstMatrix keys_transposed, Matrix into) const {
    const Matrix scores = products(query, keys_transposed, first, into);
    const ConstMatrix mask = mask_ ? of(*mask_, head) : ConstMatrix{};
    for (Index row = 0; row < scores.rows; ++row) {
      float* values = scores.row(row);
      const float* added = mask.rows > 1 ? mask.row(first + row) : mask.data;
      const Index count = visible(first + row);
      for_lanes(0, scores.columns, [=, scale = scale](auto lanes) {
        const Vec value = (load(values + lanes.at) * scale) + (added ? lanes.get(added) : Vec{});
        store(values + lanes.at, first_lanes(count - lanes.at) ? value : broadcast(-kInfinity));
      });
    }
    return scores;
  }

  // Multiplies the block of `left` from `first` on by as many columns as that block sees.
  Matrix products(ConstMatrix left, ConstMatrix right, Index first, Matrix into) const {
    left = left.some_rows(first, block);
    const Index seen = visible(first + left.rows - 1), whole = round_up(seen, kPanel);
    const Matrix out = dense(into.data, left.rows, whole);
    multiply(left, right.some_columns(0, whole), out);
    return out.some_columns(0, seen);
  }

  Index heads, queries, keys, width, padded_keys, block;
  float scale;

 private:
  Index batch_;
  bool causal_;
  optional<Input> mask_;
};

// Replaces each score by e^(score - shift), and gives their sum. The row may be written up to a whole vector.
float exponentiate(float* scores, Index count, float shift) {
  Vec sum{};
  for (Index i = 0; i < count; i += kLanes) {
    const Vec e = exp(load(scores + i) - shift);
    store(scores + i, e);
    sum += e;
  }
  return total(sum);
}

// A tensor of these sizes whose memory has the length before the heads.
Output heads_inside(Results& results, const Dims& sizes) {
  const Index heads = sizes[1], length = sizes[2];
  if (sizes.size() == 3) return results.floats(sizes, {length * heads, 1, heads});
  return results.floats(sizes, {length * heads * sizes[3], sizes[3], heads * sizes[3], 1});
}

// A tensor with no gaps, whose dimensions lie in the order of the model's.
Output in_order_of(Results& results, const Input& model) {
  if (model.dense) return results.floats(model.sizes, model.strides);
  std::array<Index, 4> order = {3, 2, 1, 0};
  std::ranges::stable_sort(order, {}, [&](Index dim) { return model.strides[dim]; });
  Dims strides = model.sizes;
  for (Index stride = 1; const Index dim : order)
    strides[dim] = std::exchange(stride, stride * model.sizes[dim]);
  return results.floats(model.sizes, strides);
}

}  // namespace

bool attention(Results& results, const Input& query, const Input& key, const Input& value, double dropout,
               bool causal, const optional<Input>& mask, optional<double> scale) {
  if (!Attention::fits(query, key, value, dropout, causal, mask) || std::ranges::count(query.strides, 0) > 0)
    return false;
  const Attention a(query, key, causal, mask, scale);
  const Output output = in_order_of(results, query);
  const Output log_sums = heads_inside(results, {query.sizes[0], a.heads, a.queries});

  a.for_heads((2 * a.width) + a.block, [&](Index head, float* scratch) {
    const Matrix keys = a.take(scratch, a.width, a.padded_keys), values = a.take(scratch, a.keys, a.width);
    const Matrix block = a.take(scratch, a.block, a.padded_keys);
    copy(a.of(key, head).transposed(), keys);
    copy(a.of(value, head), values);
    for (Index first = 0; first < a.queries; first += a.block) {
      const Matrix scores = a.score(head, first, a.of(query, head), keys, block);
      for (Index row = 0; row < scores.rows; ++row) {
        float* weights = scores.row(row);
        // A query that the mask hides every key from gives zeros, as in libtorch.
        const float largest = largest_of(weights, round_up(scores.columns, kLanes));
        const float top = largest == -kInfinity ? 0 : largest;
        const float found = exponentiate(weights, scores.columns, top), sum = found == 0 ? 1 : found;
        for_lanes(0, round_up(scores.columns, kLanes),
                  [=, share = 1 / sum](auto lanes) { lanes.set(weights, lanes.get(weights) * share); });
        log_sums.data[a.offset(log_sums, head) + ((first + row) * log_sums.strides[2])] = top + std::log(sum);
      }
      multiply(scores, values.some_rows(0, scores.columns), a.of(output, head).some_rows(first, a.block));
    }
  });
  return true;
}

bool attention_backward(Results& results, const Input& grad, const Input& query, const Input& key,
                        const Input& value, const Input& output, const Input& log_sums, double dropout,
                        bool causal, const optional<Input>& mask, optional<double> scale) {
  if (!Attention::fits(query, key, value, dropout, causal, mask)) return false;
  if (grad.sizes != query.sizes || output.sizes != query.sizes || grad.strides[3] != 1 ||
      output.strides[3] != 1)
    return false;
  const Attention a(query, key, causal, mask, scale);
  if (log_sums.sizes != Dims{query.sizes[0], a.heads, a.queries}) return false;
  const Output query_grad = heads_inside(results, query.sizes);
  const Output key_grad = heads_inside(results, key.sizes);
  const Output value_grad = heads_inside(results, value.sizes);

  a.for_heads((5 * a.width) + (2 * a.block), [&](Index head, float* scratch) {
    const Matrix keys_transposed = a.take(scratch, a.width, a.padded_keys);
    const Matrix values_transposed = a.take(scratch, a.width, a.padded_keys);
    const Matrix first_block = a.take(scratch, a.block, a.padded_keys),
                 second_block = a.take(scratch, a.block, a.padded_keys);
    const Matrix keys = a.take(scratch, a.keys, a.width);
    const Matrix dk = a.take(scratch, a.keys, a.width), dv = a.take(scratch, a.keys, a.width);
    const ConstMatrix q = a.of(query, head), dy = a.of(grad, head), y = a.of(output, head);
    copy(a.of(key, head), keys);
    copy(keys.transposed(), keys_transposed);
    copy(a.of(value, head).transposed(), values_transposed);
    std::fill(dk.data, dv.row(a.keys), 0.F);

    for (Index first = 0; first < a.queries; first += a.block) {
      const Matrix weights = a.score(head, first, q, keys_transposed, first_block);
      const Matrix score_grads = a.products(dy, values_transposed, first, second_block);
      const Index seen = weights.columns;
      for (Index row = 0; row < weights.rows; ++row) {
        const Index i = first + row;
        float *p = weights.row(row), *ds = score_grads.row(row);
        exponentiate(p, seen, log_sums.data[a.offset(log_sums, head) + (i * log_sums.strides[2])]);
        const auto mean = static_cast<float>(
            sum_of(0, a.width, [&](auto lanes) { return lanes.get(dy.row(i)) * lanes.get(y.row(i)); }));
        for_lanes(0, round_up(seen, kLanes), [=, scale = a.scale](auto lanes) {
          lanes.set(ds, lanes.get(p) * (lanes.get(ds) - mean) * scale);
        });
      }
      multiply(score_grads, keys.some_rows(0, seen), a.of(query_grad, head).some_rows(first, a.block));
      multiply(score_grads.transposed(), q.some_rows(first, a.block), dk.some_rows(0, seen), dk);
      multiply(weights.transposed(), dy.some_rows(first, a.block), dv.some_rows(0, seen), dv);
    }
    copy(dk, a.of(key_grad, head));
    copy(dv, a.of(value_grad, head));
  });
  return true;
}

}  // namespace fulmen::kernels
