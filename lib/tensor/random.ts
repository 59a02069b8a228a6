// Random number generators. The default ones are shared by all threads of the process.
import { randomInt } from 'node:crypto';
import { describe } from '../common/values';
import { requireGpu } from './cuda/addon';
import { isDevice, type Device } from './dtype';
import { native, type Opaque } from './native';
import { runSynchronously } from './synchronous';
import { adopt, handleOf, type Tensor } from './tensor';

/** A seed as the addon takes it. PyTorch's range is that of the signed and the unsigned 64-bit integers. */
function toNativeSeed(seed: unknown): bigint {
  const value = Number.isSafeInteger(seed) ? BigInt(seed as number) : seed;
  if (typeof value === 'bigint' && value >= -(2n ** 63n) && value < 2n ** 64n)
    return BigInt.asIntN(64, value);
  throw new RangeError(`manualSeed: expected a safe integer or a 64-bit bigint, received ${describe(seed)}.`);
}

/** A stream of random numbers of its own. Pass it to an operator as `{ generator }`. */
export class Generator {
  /** @internal */
  readonly native: Opaque<'generator'>;

  constructor(device?: Device);
  /** @internal */
  constructor(device: Device, existing: Opaque<'generator'>);
  constructor(
    readonly device: Device = 'cpu',
    existing?: Opaque<'generator'>,
  ) {
    if (!isDevice(device))
      throw new TypeError(`torch.Generator: expected a device, received ${describe(device)}.`);
    if (device.startsWith('cuda')) requireGpu('torch.Generator');
    this.native = existing ?? native.newGenerator(device);
  }

  /** Restarts the stream from `seed`. */
  manualSeed(seed: number | bigint): this {
    native.setSeed(this.native, toNativeSeed(seed));
    return this;
  }

  /** Restarts the stream from an unpredictable seed, which it returns. */
  seed(): number {
    const seed = randomInt(2 ** 48 - 1);
    this.manualSeed(seed);
    return seed;
  }

  /** The seed that the stream started from: a bigint only if a number cannot hold it. */
  initialSeed(): number | bigint {
    const seed = BigInt.asUintN(64, BigInt(native.initialSeed(this.native)));
    return seed <= Number.MAX_SAFE_INTEGER ? Number(seed) : seed;
  }

  /** The stream's position, as a uint8 tensor. */
  getState(): Tensor {
    return adopt(native.generatorState(this.native));
  }

  /** Returns to a position from `getState`. */
  setState(state: Tensor): this {
    native.setGeneratorState(this.native, handleOf('Generator.setState', state));
    return this;
  }
}

/** The generator that operators on `device` draw from when they are given none. */
export function defaultGeneratorOf(device: Device): Generator {
  return new Generator(device, native.defaultGenerator(device));
}

/** The CPU's default generator. */
export const defaultGenerator = defaultGeneratorOf('cpu');

let standIn: { readonly generator: Generator } | undefined;

/** Whether `withGenerator` has put a generator in place of the default. */
export function hasStandIn(): boolean {
  return standIn !== undefined;
}

/** The generator that `withGenerator` has put in place of the default, if any. */
export function standInGenerator(): Generator | undefined {
  return standIn?.generator;
}

/**
 * Runs `body` with `generator` given to every operator that can take one and was given none. Unlike seeding,
 * this does not disturb other threads. Dropout and attention take no generator, and are not affected.
 */
export function withGenerator<T>(generator: Generator, body: () => T): T {
  return withGeneratorOf({ generator }, () => runSynchronously('torch.withGenerator', body));
}

/** {@link withGenerator} for data code: `source` is asked only when something draws, and `body` may start async work. */
export function withGeneratorOf<T>(source: { readonly generator: Generator }, body: () => T): T {
  const previous = standIn;
  standIn = source;
  try {
    return body();
  } finally {
    standIn = previous;
  }
}

/** Puts `generator` in place of the default for the rest of this thread's life. */
export function setThreadGenerator(generator: Generator): void {
  standIn = { generator };
}

/** Seeds the default generator of every device. The same seed gives PyTorch's numbers. */
export function manualSeed(seed: number | bigint): Generator {
  native.seedAll(toNativeSeed(seed));
  return defaultGenerator;
}

/** Seeds every device unpredictably, and returns the seed. */
export function seed(): number {
  const value = defaultGenerator.seed();
  manualSeed(value);
  return value;
}

/** The seed of the CPU's default generator. */
export function initialSeed(): number | bigint {
  return defaultGenerator.initialSeed();
}

/** The position of the CPU's default generator. */
export function getRngState(): Tensor {
  return defaultGenerator.getState();
}

/** Returns the CPU's default generator to a position from `getRngState`. */
export function setRngState(state: Tensor): void {
  defaultGenerator.setState(state);
}
