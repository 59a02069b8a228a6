// Matrix products.
import { wideOf } from '../promotion';
import type { Call, Rules } from '../rule';
import { range } from '../shapes';
import { dimensionNumbers } from '../syntax';
import type { Value } from '../value';

type Tensors = 'self' | 'mat' | 'mat1' | 'mat2' | 'vec' | 'tensor' | 'batch1' | 'batch2';
type Arguments = Record<Tensors | 'alpha' | 'beta', Value>;

/** A TPU multiplies `float32` in one, three or six passes of `bfloat16`. */
const PRECISIONS = { medium: 'DEFAULT', high: 'HIGH', highest: 'HIGHEST' };

/** The attribute that sets the precision of a product of `operand`. */
export function precisionOf(operand: Value, precision: Call['precision']): { precision_config: string } {
  const level = `#stablehlo<precision ${operand.dtype === 'bfloat16' ? 'DEFAULT' : PRECISIONS[precision]}>`;
  return { precision_config: `[${level}, ${level}]` };
}

/** The products of two stacks of matrices, in the dtype of `left`. Those of 16-bit floats are summed in 32 bits. */
export function matmul(left: Value, right: Value, precision: Call['precision']): Value {
  const stack = range(0, left.rank - 2);
  const type = { dtype: wideOf(left.dtype), shape: left.shape.with(-1, right.shape.at(-1)!) };
  return left.builder.emit('dot_general', [left, left.like(right)], type, {
    dot_dimension_numbers: dimensionNumbers('dot', {
      lhs_batching_dimensions: stack,
      rhs_batching_dimensions: stack,
      lhs_contracting_dimensions: [left.rank - 1],
      rhs_contracting_dimensions: [left.rank - 2],
    }),
    ...precisionOf(left, precision),
  });
}

/** `beta·self + alpha·product`. With a `beta` of 0, not even a NaN in `self` counts. */
function blend({ self, alpha, beta }: Arguments, product: Value): Value {
  const scaled = product.like(self).mul(beta);
  return product.mul(alpha).add(beta.known ? scaled : scaled.where(beta.ne(0)));
}

function timesVector(matrix: Value, vector: Value, { precision }: Call): Value {
  return matmul(matrix, vector.reshape([vector.count, 1]), precision).flatten();
}

export const products: Rules<Arguments> = {
  mm: ({ self, mat2 }, { precision }) => matmul(self, mat2, precision),
  bmm: ({ self, mat2 }, { precision }) => matmul(self, mat2, precision),
  mv: ({ self, vec }, call) => timesVector(self, vec, call),
  dot: ({ self, tensor }, call) => timesVector(self.reshape([1, self.count]), tensor, call),
  addmm: (args, { precision }) => blend(args, matmul(args.mat1, args.mat2, precision)),
  baddbmm: (args, { precision }) => blend(args, matmul(args.batch1, args.batch2, precision)),
  addmv: (args, call) => blend(args, timesVector(args.mat, args.vec, call)),
};
