// Random number generators. The default ones are shared by all threads of the process, and on one thread they
// stand for the caller's `RandomStream`.
import { randomInt } from 'node:crypto';
import { describe } from '../common/values';
import { requireGpu } from './cuda/addon';
import { deviceTypeOf, isDevice, type Device } from './dtype';
import { native, type Opaque } from './native';
import { generatorDevice, generatorDevices, hashOfState, randomContext } from './random-stream';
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
  /** @internal */
  readonly isDefault: boolean;
  /** The generators that {@link on} has derived since this one was last seeded. */
  private siblings: Partial<Record<string, Generator>> = {};

  constructor(device?: Device);
  /** @internal */
  constructor(device: Device, isDefault: boolean);
  constructor(
    readonly device: Device = 'cpu',
    isDefault = false,
  ) {
    if (!isDevice(device))
      throw new TypeError(`torch.Generator: expected a device, received ${describe(device)}.`);
    if (device.startsWith('cuda')) requireGpu('torch.Generator');
    this.isDefault = isDefault === true;
    this.native = this.isDefault ? native.defaultGenerator(device) : native.newGenerator(device);
  }

  /** Restarts the stream from `seed`. */
  manualSeed(seed: number | bigint): this {
    const value = toNativeSeed(seed);
    native.setSeed(this.forWriting('seed'), value);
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
    const seed = BigInt.asUintN(64, BigInt(native.initialSeed(this.forReading())));
    return seed <= Number.MAX_SAFE_INTEGER ? Number(seed) : seed;
  }

  /** The stream's position, as a uint8 tensor. */
  getState(): Tensor {
    return adopt(native.generatorState(this.forReading()));
  }

  /** Returns to a position from `getState`. */
  setState(state: Tensor): this {
    const handle = handleOf('Generator.setState', state);
    native.setGeneratorState(this.forWriting('state'), handle);
    return this;
  }

  /** @internal This generator if it can serve `device`, or else one for that kind of device that is derived from it. */
  on(device: Device): Generator {
    const type = deviceTypeOf(device);
    if (type === deviceTypeOf(this.device)) return this;
    if (this.isDefault) return defaultGeneratorOf(device);
    return (this.siblings[type] ??= new Generator(device).manualSeed(hashOfState(this.forReading())));
  }

  private forReading(): Opaque<'generator'> {
    return this.isDefault ? randomContext.value.stream.read(generatorDevice(this.device)) : this.native;
  }

  private forWriting(what: 'seed' | 'state'): Opaque<'generator'> {
    this.siblings = {};
    return this.isDefault
      ? randomContext.value.stream.write(generatorDevice(this.device), what)
      : this.native;
  }
}

/** The generator that operators on `device` draw from when they are given none. */
export function defaultGeneratorOf(device: Device): Generator {
  return new Generator(device, true);
}

/** The CPU's default generator. */
export const defaultGenerator = defaultGeneratorOf('cpu');

/** Where the generator comes from that stands in for the default ones. It is asked only when something draws. */
export interface StandIn {
  readonly generator: Generator;
}

/** Whether `withGenerator` has put a generator in place of the default. */
export function hasStandIn(): boolean {
  return randomContext.value.standIn !== undefined;
}

/**
 * The generator argument for an operator that is about to draw on `device`, and was `given` a generator or null.
 * If it will draw from the default generator, that is made to hold the caller's stream.
 */
export function generatorForDraw(device: unknown, given: unknown): unknown {
  const { stream, standIn } = randomContext.value;
  const target = generatorDevice(device);
  const chosen = given ?? (standIn as StandIn | undefined)?.generator.on(target) ?? null;
  if (chosen === null || (chosen as Generator).isDefault) stream.prepareDraw(target);
  return chosen;
}

/**
 * Runs `body` with `generator` given to every operator that can take one and was given none. On another kind of
 * device, operators get a generator that is derived from it. Unlike seeding, this does not disturb other threads.
 * Dropout and attention take no generator and are not affected, apart from `F.dropout` in a worker thread.
 */
export function withGenerator<T>(generator: Generator, body: () => T): T {
  if (!(generator instanceof Generator))
    throw new TypeError(`torch.withGenerator: expected a torch.Generator, received ${describe(generator)}.`);
  return withGeneratorOf({ generator }, () => runSynchronously('torch.withGenerator', body));
}

/** {@link withGenerator} for data code, where `body` may return a promise. */
export function withGeneratorOf<T>(standIn: StandIn, body: () => T): T {
  return randomContext.run({ stream: randomContext.value.stream, standIn }, body);
}

/** Puts `generator` in place of the default for the rest of this thread's life. */
export function setThreadGenerator(generator: Generator): void {
  randomContext.value.standIn = { generator };
}

/** Seeds the default generator of every device. The same seed gives PyTorch's numbers. */
export function manualSeed(seed: number | bigint): Generator {
  const value = toNativeSeed(seed);
  const { stream } = randomContext.value;
  for (const device of generatorDevices()) native.setSeed(stream.write(device, 'seed'), value);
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
