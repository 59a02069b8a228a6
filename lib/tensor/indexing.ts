// Python's `x[...]` and `x[...] = value`, as `get` and `set`.
import { describe, isArray } from '../common/values';
import { MAX_DIMENSIONS, tensor } from './creation';
import { refuseComparisonByIteration } from './equality';
import { native, type NativeIndex } from './native';
import { toNativeScalar, type Scalar } from './scalar';
import { scope } from './memory';
import { adopt, defineMethods, Tensor } from './tensor';
import { dtypeOfArray, type TypedArray } from './typed-arrays';

type IndexList = readonly (number | bigint | boolean | IndexList)[];

/** One entry of an index: an integer, a slice such as `'1:5'`, `'...'`, `null` for a new axis, or a selection. */
export type Index =
  number | bigint | boolean | null | '...' | `${string}:${string}` | Tensor | TypedArray | IndexList;

declare module './tensor' {
  interface Tensor {
    /** Python's `x[0, 1:5, ..., None, mask]` is `x.get(0, '1:5', '...', null, mask)`. */
    get(...indices: Index[]): Tensor;
    /** Python's `x[0, 1:5] = value` is `x.set([0, '1:5'], value)`, and `x[mask] = 0` is `x.set(mask, 0)`. */
    set(indices: readonly Index[] | Exclude<Index, IndexList>, value: Tensor | Scalar): this;
    /** The slices along the first dimension. */
    [Symbol.iterator](): Iterator<Tensor>;
  }
}

const slice = /^\s*(-?\d+)?\s*:\s*(-?\d+)?\s*(?::\s*(-?\d+)?\s*)?$/;

function bound(text: string | undefined): number | null {
  if (text === undefined) return null;
  return Math.max(-Number.MAX_SAFE_INTEGER, Math.min(Number(text), Number.MAX_SAFE_INTEGER));
}

function isList(index: Index): index is IndexList | TypedArray {
  return isArray(index) || dtypeOfArray(index) !== undefined;
}

/** A list of booleans is a mask, and any other list holds positions. */
function selection(call: string, list: IndexList | TypedArray): Tensor {
  if (!isArray(list)) return tensor(list, dtypeOfArray(list)?.includes('int') ? { dtype: 'int64' } : {});
  const exact = tensor(list, { dtype: 'float64' });
  if (!exact.equal(exact.trunc()))
    throw new TypeError(`${call}: positions must be integers, received ${describe(list)}.`);
  let first: unknown = list;
  while (isArray(first)) first = first[0];
  return exact.to(typeof first === 'boolean' ? 'bool' : 'int64');
}

function lower(call: string, index: Index): NativeIndex {
  if (index instanceof Tensor) return [index.handle];
  if (index === null || index === '...' || typeof index === 'boolean' || typeof index === 'bigint')
    return index;
  if (Number.isSafeInteger(index)) return index as number;
  const parts = typeof index === 'string' && index.length < 200 ? slice.exec(index) : null;
  if (parts) return [bound(parts[1]), bound(parts[2]), bound(parts[3])];
  throw new TypeError(
    `${call}: ${describe(index)} is not an index. Use an integer, a slice such as '1:5' or '::2', '...', null, an array or a tensor.`,
  );
}

/** Runs `use` on the lowered indices, and frees the tensors that were made for lists among them. */
function withIndices<T>(call: string, indices: readonly Index[], use: (lowered: NativeIndex[]) => T): T {
  if (indices.length > MAX_DIMENSIONS)
    throw new RangeError(
      `${call}: there may be at most ${MAX_DIMENSIONS} indices, received ${indices.length}.`,
    );
  const run = (items: readonly Index[]): T =>
    use(items.length === 0 ? ['...'] : Array.from(items, (index) => lower(call, index)));
  if (!indices.some(isList)) return run(indices);
  return scope(() => run(indices.map((index) => (isList(index) ? selection(call, index) : index))));
}

defineMethods({
  get(...indices) {
    return withIndices('Tensor.get', indices, (lowered) => adopt(native.index(this.handle, lowered)));
  },

  set(indices, value) {
    withIndices('Tensor.set', isArray(indices) ? indices : [indices], (lowered) => {
      if (value instanceof Tensor) return native.assign(this.handle, lowered, value.handle);
      const scalar = toNativeScalar(value);
      if (scalar === undefined)
        throw new TypeError(`Tensor.set: expected a tensor or a number, received ${describe(value)}.`);
      native.assignScalar(this.handle, lowered, scalar);
    });
    return this;
  },

  *[Symbol.iterator]() {
    if (this.dim() === 0) {
      refuseComparisonByIteration();
      throw new TypeError('A 0-d tensor has nothing to iterate over. Use item() for its value.');
    }
    for (let i = 0; i < this.size(0); i++) yield this.select(0, i);
  },
});
