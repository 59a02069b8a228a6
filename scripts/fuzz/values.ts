// Draws arguments: mostly small and plausible, so that calls get past the first check, and now and then extreme.
import { torch, type Tensor } from 'fulmen';
import { describe } from '#lib/common/values';
import type { Pick } from './subject';

const LOWEST = -(2n ** 63n);
const EXTREMES = [7, 7, 1000, 2 ** 31, -(2 ** 31), 2n ** 63n - 1n, LOWEST];
const COMMON_DTYPES = ['float32', 'float32', 'float32', 'float32', 'int64', 'int64', 'bool'] as const;
const RARE_DTYPES = ['float64', 'float64', 'bfloat16', 'complex64', 'int32', 'uint8'] as const;
const WORDS = [
  '',
  'mean',
  'sum',
  'none',
  'constant',
  'reflect',
  'L',
  'ij',
  'linear',
  'same',
  'trunc',
  'floor',
];

/** The values of one call. Its tensors and lists tend to have the same `rank`. */
export class Values {
  readonly rank: number;

  constructor(readonly pick: Pick) {
    this.rank = pick([1, 2, 2, 3, 3, 4, 5]);
  }

  int = (): number | bigint => this.pick([0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, this.pick(EXTREMES)]);
  float = (): number => this.pick([0, 0.5, 1, 2, -1, NaN, Infinity]);
  scalar = (): unknown => this.pick([0, 1, 2, -1, 0.5, NaN, true, this.pick(EXTREMES)]);
  bool = (): boolean => this.pick([true, false]);
  word = (): string => this.pick(WORDS);
  dtype = (): torch.DType => this.pick([...COMMON_DTYPES, this.pick(RARE_DTYPES)]);

  tensor = (): Tensor => {
    const { pick, rank } = this;
    const shape = this.list(() => pick([2, 2, 2, 2, 3, 1, 0]), pick([rank, rank, rank, 0, 1, 2]));
    const element = torch.tensor(pick([0, 1, 1, 2, -1, 1e6, LOWEST])).to(this.dtype());
    const expanded = element.expand(shape);
    return pick([0, 1, 2, 3, 4]) === 0 ? expanded : expanded.contiguous();
  };

  list<T>(item: () => T, length = this.pick([this.rank, this.rank, 0, 1, 2, 4])): T[] {
    return Array.from({ length }, item);
  }

  /** A value of any type, as from a caller without a type checker. */
  anything = (): unknown => {
    const { pick, tensor, int, float, bool, word, dtype } = this;
    const lists = [() => this.list(int), () => this.list(int), () => this.list(tensor)];
    const odd = () => pick([undefined, null, {}, [null], [[1], 2], new Float32Array(2), () => 1]);
    return pick<() => unknown>([tensor, tensor, tensor, int, int, float, bool, word, dtype, ...lists, odd])();
  };
}

/** `name(args)`, with the elements of tensors, on which a crash may depend. */
export function callText(name: string, args: readonly unknown[]): string {
  const show = (value: unknown): string => {
    if (Array.isArray(value)) return `[${value.map(show).join(', ')}]`;
    if (!(value instanceof torch.Tensor) || value.numel() === 0) return describe(value);
    const first = value.get(...value.shape.map(() => 0)).to('float64');
    return `${describe(value)}${value.isContiguous() ? '' : ' expanded'} of ${first.item()}`;
  };
  return `${name}(${args.map(show).join(', ')})`;
}
