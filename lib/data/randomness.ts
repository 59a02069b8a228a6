// Random numbers for data code. Each sample and batch has a generator of its own, derived from the seed, the
// epoch and its index, so that its draws do not depend on which thread loads it or on what was loaded before.
import { empty, Generator, rand, scope, withGeneratorOf } from '../tensor';
import { randomContext } from '../tensor/random-stream';

/** What a dataset's `get` receives after the index. */
export interface SampleContext {
  readonly epoch: number;
  /** This sample's generator. Random operations in `get` use it unasked. */
  readonly generator: Generator;
  /** A repeatable `Math.random()`. */
  readonly random: () => number;
}

/** What the draws are for. It keeps a sample's stream apart from that of the batch with the same index. */
export const Purpose = {
  sample: 1,
  collation: 2,
  order: 3,
  stream: 4,
  lap: 5,
  loader: 6,
  restart: 7,
} as const;

/** The finaliser of MurmurHash3, a one-to-one scrambling of 32 bits. */
function scramble(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return (bits ^ (bits >>> 16)) >>> 0;
}

/** A seed of 32 bits for the stream that `parts` name. */
export function mixSeed(...parts: number[]): number {
  return parts.reduce((hash, part) => scramble(scramble(hash + 0x9e3779b9) ^ part), 0);
}

/** The seed of a loader's `lap`-th further pass within one epoch. */
export function seedOfLap(seed: number, lap: number): number {
  return lap === 0 ? seed : mixSeed(seed, Purpose.lap, lap);
}

/** The most counters that {@link repeatCounter} keeps. Indices that share one still never get the same count twice. */
const MAX_COUNTERS = 2 ** 24;

/** A function that tells how often it has been given each index before, for a dataset of `length` samples. */
export function repeatCounter(length: number): (index: number) => number {
  const counts = new Uint32Array(Math.min(length, MAX_COUNTERS));
  return (index) => counts[index % counts.length]++;
}

/** The 32 bits of `seed` that libtorch's CPU generator uses. */
export function shortSeed(seed: number | bigint): number {
  return Number(BigInt.asUintN(32, BigInt(seed)));
}

/** Draws a seed from `generator`, or from the global one, as PyTorch's loaders do. */
export function drawSeed(generator: Generator | null): number {
  return scope(() => shortSeed(empty([], { dtype: 'int64' }).random_({ generator }).item({ bigint: true })));
}

/** A stream of random numbers that costs nothing until the first is drawn. */
export class Draws implements SampleContext {
  readonly epoch: number;
  readonly #parts: number[];
  #generator: Generator | undefined;

  constructor(seed: number, epoch: number, ...identity: number[]) {
    this.epoch = epoch;
    this.#parts = [seed, epoch, ...identity];
  }

  get generator(): Generator {
    return (this.#generator ??= new Generator().manualSeed(mixSeed(...this.#parts)));
  }

  get random(): () => number {
    return () => scope(() => rand([], { dtype: 'float64', generator: this.generator }).item());
  }

  /** Runs `fn` with this stream in place of the global generator. */
  during<T>(fn: () => T): T {
    return withGeneratorOf(this, fn);
  }

  /** {@link during} for an `fn` that cannot wait, such as a sampler's. */
  duringSync<T>(fn: () => T): T {
    return randomContext.runSync({ stream: randomContext.value.stream, standIn: this }, fn);
  }
}
