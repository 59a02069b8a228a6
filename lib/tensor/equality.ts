// Makes `toEqual` of jest and vitest compare tensors by value. Left alone, it would compare their handles.
import { sameShape } from '../common/shapes';
import { scope } from './memory';
import { Tensor } from './tensor';

function haveSameElements(a: Tensor, b: Tensor): boolean {
  const [x, y] = [a, b].map((side) => (side.isSparse ? side.toDense() : side));
  const bothNan = x.ne(x).logicalAnd(y.ne(y));
  return Boolean(x.eq(y).logicalOr(bothNan).all().item());
}

/**
 * Whether two tensors have the same dtype, shape, device and elements, where NaN equals NaN. For other values it
 * gives `undefined`, as `expect.addEqualityTesters` asks.
 */
export function tensorEquality(a: unknown, b: unknown): boolean | undefined {
  if (!(a instanceof Tensor && b instanceof Tensor)) return undefined;
  if (a === b || a.isDisposed || b.isDisposed) return a === b;
  if (a.dtype !== b.dtype || a.device !== b.device || !sameShape(a.shape, b.shape)) return false;
  return a.device === 'meta' || scope(() => haveSameElements(a, b));
}

/** Throws if the caller is the comparison of an `expect` that was loaded too late to get {@link tensorEquality}. */
export function refuseComparisonByIteration(): void {
  if (!new Error().stack?.includes('iterableEquality')) return;
  throw new TypeError(
    "This `expect` cannot compare tensors yet. Call expect.addEqualityTesters([tensorEquality]), with tensorEquality from 'fulmen/testing'.",
  );
}

// Both runners keep the state of `expect` under this key, whether or not they define globals.
const expectState = Reflect.get(globalThis, Symbol.for('$$jest-matchers-object')) as
  { customEqualityTesters?: unknown[] } | undefined;
expectState?.customEqualityTesters?.push(tensorEquality);
