// libtorch has one random generator for the whole process, and dropout takes no other. So a run saves the
// generator's state whenever it gives up the thread, and puts it back if anyone else may have drawn from it.
import { describe } from '../common/values';
import { defaultGenerator, defaultGeneratorOf, manualSeed, type Device, type Tensor } from '../tensor';

/** The state of the CPU's generator, and then of the run's GPU's, if it has one. */
export type RandomState = Tensor[];

/** The stream that the generators last held. */
const latest: { holder?: RandomStream } = {};

/** The random numbers of one Trainer. A run continues from the generators' state as it starts. */
export class RandomStream {
  #generators = [defaultGenerator];
  #saved: RandomState | undefined;

  /** The run starts. */
  begin(): void {
    latest.holder = this;
  }

  /** The run has a device, and may draw there too. */
  useDevice(device: Device): void {
    this.#generators = device === 'cpu' ? [defaultGenerator] : [defaultGenerator, defaultGeneratorOf(device)];
  }

  /** The run gives up the thread. */
  suspend(): void {
    this.#forget();
    this.#saved = this.#capture();
  }

  /** The run continues. What its own async hook drew meanwhile counts, unless another run came between. */
  resume(wasOwnWork: boolean): void {
    if (this.#saved && !(wasOwnWork && latest.holder === this)) this.load(this.#saved);
    this.#forget();
    latest.holder = this;
  }

  /** A copy of the stream's state. */
  state(): RandomState {
    if (latest.holder === this || !this.#saved) return this.#capture();
    return this.#saved.map((state) => state.clone().keep());
  }

  /** Continues from `state`. */
  load(state: RandomState): void {
    state.forEach((saved, index) => this.#generators.at(index)?.setState(saved));
  }

  #capture(): RandomState {
    return this.#generators.map((generator) => generator.getState().keep());
  }

  #forget(): void {
    for (const state of this.#saved ?? []) state.dispose();
    this.#saved = undefined;
  }
}

/**
 * Seeds initial weights, dropout and the shuffling of loaders, and returns the seed. Without one it reads
 * `PL_GLOBAL_SEED`, or takes 0. `Math.random` cannot be seeded. `workers` is implied: loaders always follow it.
 */
export function seedEverything(
  seed?: number | { seed?: number; workers?: boolean },
  _options?: { workers?: boolean },
): number {
  const chosen = (typeof seed === 'object' ? seed?.seed : seed) ?? Number(process.env.PL_GLOBAL_SEED ?? 0);
  if (!Number.isSafeInteger(chosen) || chosen < 0) {
    throw new RangeError(
      `seedEverything: the seed must be a whole number from 0 up, received ${describe(chosen)}.`,
    );
  }
  manualSeed(chosen);
  return chosen;
}
