// Calls an operator through Fulmen's own kernel or through libtorch, and compares the two.
import fc from 'fast-check';
import { Tensor, torch } from 'fulmen';
import { Signature } from '#lib/tensor/dispatch/signature';
import { native } from '#lib/tensor/native';

/** Runs `operator`, such as `sum.dim_IntList`, on arguments in its schema's order. A kernel that declines gives null. */
export function run(by: 'kernel' | 'libtorch', operator: string, args: unknown[]): (Tensor | null)[] | null {
  const [name, overloadName = ''] = operator.split('.');
  const overload = native.overloads(name).find(({ overload }) => overload === overloadName)!;
  const signature = new Signature(overload, false, false);
  const result = (by === 'kernel' ? overload.callKernel! : overload.call)(...signature.lower(args, true)!);
  return result === undefined ? null : ([signature.lift(result, args) ?? []].flat() as (Tensor | null)[]);
}

/** Seeded choices for one case. */
export class Draw {
  constructor(private readonly random: fc.GeneratorValue) {}

  int(min: number, max: number): number {
    return this.random(fc.integer, { min, max });
  }

  flag(): boolean {
    return this.int(0, 1) === 1;
  }

  of<T>(...choices: T[]): T {
    return choices[this.int(0, choices.length - 1)];
  }

  shape(dims: number, max: number): number[] {
    return Array.from({ length: dims }, () => this.int(1, max));
  }

  /** A dense tensor whose dimensions lie in any order. */
  permuted(shape: number[]): Tensor {
    const order = [...shape.keys()];
    order.forEach((_, i) => order.splice(this.int(0, i), 0, ...order.splice(i, 1)));
    return torch.randn(order.map((dim) => shape[dim])).permute(shape.map((_, dim) => order.indexOf(dim)));
  }

  /** A tensor that may also have gaps. */
  strided(shape: number[]): Tensor {
    const steps = shape.map(() => this.of(1, 1, 1, 2));
    const whole = this.permuted(shape.map((size, dim) => size * steps[dim] + this.of(0, 0, 3)));
    return shape.reduce(
      (view, size, dim) => view.unfold(dim, 1, steps[dim]).squeeze(-1).narrow(dim, 0, size),
      whole,
    );
  }
}

function copyOf(value: unknown, convert: (tensor: Tensor) => Tensor): unknown {
  if (value instanceof Tensor) return value.isFloatingPoint() ? convert(value) : value;
  return Array.isArray(value) ? value.map((item) => copyOf(item, convert)) : value;
}

const cloned = (tensor: Tensor) => torch.emptyStrided(tensor.shape, tensor.stride()).copy_(tensor);
const tensorsIn = (args: unknown[]) => args.flat().filter((value) => value instanceof Tensor);
const layoutOf = (tensor: Tensor | null) =>
  tensor && [tensor.dtype, tensor.shape, tensor.stride().filter((_, dim) => tensor.shape[dim] > 1)];

/** The largest error, as a share of the largest value that is right. Values that are not finite must be the same. */
function relativeError(actual: Tensor, exact: Tensor): number {
  const finite = exact.isfinite();
  const same = actual.double().eq(exact).logicalOr(actual.isnan().logicalAnd(exact.isnan()));
  const error = actual.double().sub(exact).abs().maskedFill(same, 0).max().item();
  return error === 0 ? 0 : error / exact.double().maskedFill(finite.logicalNot(), 0).abs().max().item();
}

/** One call. */
export interface Case {
  args: unknown[];
  /** The arguments for float64, where converting the tensors is not enough. */
  exactArgs?: unknown[];
}

/**
 * Checks one call against libtorch: the layout of its results against float32's, and their values and whatever
 * it writes against float64's. Gives false if the kernel declined.
 */
export function agrees(operator: string, { args, exactArgs = args }: Case): boolean {
  const [plainArgs, doubleArgs] = [
    copyOf(args, cloned) as unknown[],
    copyOf(exactArgs, (tensor) => tensor.double()) as unknown[],
  ];
  const actual = run('kernel', operator, args);
  if (!actual) return false;
  const [plain, exact] = [run('libtorch', operator, plainArgs)!, run('libtorch', operator, doubleArgs)!];
  expect(actual.map(layoutOf)).toEqual(plain.map(layoutOf));

  const compare = (tensor: Tensor | null, right: Tensor | null, usual: Tensor | null) => {
    if (!tensor) return;
    // A result that is left after cancellation, such as a sum near zero, is not that close in libtorch either.
    const error = relativeError(tensor, right!);
    if (!(error <= 1e-5)) expect(error).toBeLessThanOrEqual(4 * relativeError(usual!, right!));
  };
  actual.forEach((tensor, i) => compare(tensor, exact[i], plain[i]));
  tensorsIn(args).forEach((tensor, i) => compare(tensor, tensorsIn(doubleArgs)[i], tensorsIn(plainArgs)[i]));
  return true;
}

const { FULMEN_PROPERTY_RUNS = '25', FULMEN_PROPERTY_SEED = '1' } = process.env;

/** A test that draws calls of `operator`, on one to three threads. Its kernel must take a good share of them. */
export function testKernel(operator: string, makeCase: (draw: Draw) => Case, about = ''): void {
  test(`${operator} agrees with float64${about}`, () => {
    const threads = torch.getNumThreads();
    const numRuns = Number(FULMEN_PROPERTY_RUNS);
    let taken = 0;
    const property = fc.property(fc.noBias(fc.gen()), (random) => {
      const draw = new Draw(random);
      torch.manualSeed(draw.int(0, 1e6));
      torch.setNumThreads(draw.int(1, 3));
      taken += Number(torch.scope(() => agrees(operator, makeCase(draw))));
    });
    try {
      fc.assert(property, { seed: Number(FULMEN_PROPERTY_SEED), numRuns, endOnFailure: true });
    } finally {
      torch.setNumThreads(threads);
    }
    expect(taken).toBeGreaterThan(numRuns / 5);
  });
}
