// Compares tensors and numbers, however nested, within a tolerance.
import { checkOptions } from '../common/arguments';
import { sameShape } from '../common/shapes';
import { describe, isArray, isPlainObject } from '../common/values';
import type { DType, Tensor } from '../tensor';
import { fulmen } from './library';

const { torch } = fulmen;

/** Two values are close when `|actual - expected| <= atol + rtol * |expected|`. */
export interface CloseOptions {
  /** By default PyTorch's for the dtype: 1.3e-6 for float32, and 0 for integers. */
  rtol?: number;
  /** By default PyTorch's for the dtype: 1e-5 for float32, and 0 for integers. */
  atol?: number;
  /** Whether NaN matches NaN. Off by default. */
  equalNan?: boolean;
  /** Whether the dtypes must be the same. On by default. */
  checkDtype?: boolean;
  /** Whether the devices must be the same. On by default. */
  checkDevice?: boolean;
}

const tolerances: Partial<Record<DType, [rtol: number, atol: number]>> = {
  float16: [1e-3, 1e-5],
  bfloat16: [1.6e-2, 1e-5],
  float32: [1.3e-6, 1e-5],
  float64: [1e-7, 1e-7],
  complex32: [1e-3, 1e-5],
  complex64: [1.3e-6, 1e-5],
  complex128: [1e-7, 1e-7],
};

function tensorDifference(actual: Tensor, expected: Tensor, options: CloseOptions): string | undefined {
  const { checkDtype = true, checkDevice = true, equalNan = false } = options;
  if (
    !sameShape(actual.shape, expected.shape) ||
    (checkDtype && actual.dtype !== expected.dtype) ||
    (checkDevice && actual.device !== expected.device)
  ) {
    return `received ${describe(actual)}, expected ${describe(expected)}`;
  }
  const [a, b] = [actual, expected].map(({ dtype }) => tolerances[dtype] ?? [0, 0]);
  const { rtol = Math.max(a[0], b[0]), atol = Math.max(a[1], b[1]) } = options;
  const isExact = rtol === 0 && atol === 0 && !tolerances[actual.dtype] && !tolerances[expected.dtype];
  const common = actual.isComplex() || expected.isComplex() ? 'complex128' : isExact ? 'int64' : 'float64';
  const [found, wanted] = [actual, expected].map((side) => side.to('cpu', common).reshape(-1));
  const wrong = (
    isExact ? found.eq(wanted) : torch.isclose(found, wanted, rtol, atol, equalNan)
  ).logicalNot();
  if (!wrong.any().item()) return undefined;

  const gaps = found.sub(wanted).abs().maskedFill(wrong.logicalNot(), -1);
  const worst = gaps.argmax().item();
  const at = (side: Tensor): string => describe(side.get(worst).item({ bigint: isExact }));
  return (
    `${wrong.sum().item()} of ${found.numel()} elements differ by more than atol ${atol} and rtol ${rtol}. ` +
    `The worst, at flat index ${worst}, is ${at(found)} where ${at(wanted)} was expected`
  );
}

function difference(actual: unknown, expected: unknown, options: CloseOptions): string | undefined {
  if (actual instanceof fulmen.Tensor && expected instanceof fulmen.Tensor)
    return tensorDifference(actual, expected, options);
  if (typeof actual === 'number' && typeof expected === 'number') {
    const [a, b] = [actual, expected].map((value) => torch.tensor(value, { dtype: 'float64' }));
    return tensorDifference(a, b, options);
  }
  return actual === expected ? undefined : `received ${describe(actual)}, expected ${describe(expected)}`;
}

function firstDifference(
  actual: unknown,
  expected: unknown,
  options: CloseOptions,
  path: string,
): string | undefined {
  const located = (problem: string | undefined): string | undefined =>
    problem && (path ? `at ${path}, ${problem}` : problem);
  const bothArrays = isArray(actual) && isArray(expected);
  if (!bothArrays && !(isPlainObject(actual) && isPlainObject(expected))) {
    return located(torch.scope(() => torch.noGrad(() => difference(actual, expected, options))));
  }
  const [found, wanted] = [actual, expected] as Record<string, unknown>[];
  for (const key of new Set([...Object.keys(wanted), ...Object.keys(found)])) {
    if (!Object.hasOwn(found, key)) return located(`the entry '${key}' is missing`);
    if (!Object.hasOwn(wanted, key)) return located(`the entry '${key}' was not expected`);
    const problem = firstDifference(found[key], wanted[key], options, `${path}[${key}]`);
    if (problem) return problem;
  }
  return undefined;
}

/** @internal The first way in which `actual` is not close to `expected`, as part of a sentence. */
export function differenceBetween(
  call: string,
  actual: unknown,
  expected: unknown,
  options: CloseOptions,
): string | undefined {
  checkOptions(call, options, ['rtol', 'atol', 'equalNan', 'checkDtype', 'checkDevice']);
  return firstDifference(actual, expected, options, '');
}
