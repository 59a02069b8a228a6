// A run's steps on XLA's devices, and the numbers that they log.
import { deferStepsTo, type CompileStats, type DeferredSteps } from '../capture';
import type { Task } from '../common/task';
import { Tensor } from '../tensor';
import { LOGGED, type Devices } from './devices';

interface Read {
  step: number;
  value: number | Tensor;
  use: (value: number) => void;
}

/** The host runs ahead of the devices: it reads what a step has logged only after it has started later ones. */
export class Steps implements DeferredSteps {
  readonly #reads: Read[] = [];
  #trained = 0;
  #evaluated = 0;
  /** How many steps the host may be ahead. */
  #lead = 1;

  /** It takes over from `compile` until it is closed. */
  constructor(readonly devices: Devices) {
    deferStepsTo(this);
  }

  get stats(): CompileStats {
    return { replayed: this.#trained, eager: 0, programs: this.devices.programs, reasons: [] };
  }

  get isInStep(): boolean {
    return this.devices.isTracing;
  }

  /** Traces `step`. The devices take evaluation steps in turn. */
  run<T>(kind: 'training' | 'evaluation', step: () => T): T {
    const { devices } = this;
    const { length } = devices.indices;
    if (devices.isTracing) return step();
    this.#lead = kind === 'training' ? 1 : length;
    devices.occasion =
      kind === 'training' ? `training step ${++this.#trained}` : `evaluation step ${++this.#evaluated}`;
    return devices.trace(() => {
      if (kind === 'evaluation') devices.select((this.#evaluated - 1) % length);
      return step();
    });
  }

  /** Starts the step that has been traced. */
  *finish(): Task {
    yield* this.devices.finishStep(this.#lead);
    this.#deliver(this.devices.steps - this.#lead);
  }

  readLater(value: number | Tensor, use: (value: number) => void): void {
    const own = value instanceof Tensor ? value.detach().clone().keep() : value;
    this.#reads.push({ step: this.devices.steps, value: own, use });
  }

  finishReads(): void {
    if (this.#reads.length > 0) this.synchronize();
  }

  /** Catches up with the devices: every check has passed, and every read is served. */
  synchronize(): void {
    this.devices.synchronize();
    this.#deliver(Infinity);
  }

  close(): void {
    try {
      this.finishReads();
    } finally {
      deferStepsTo(undefined);
      this.devices.close();
    }
  }

  /** Serves the reads of the steps before `end`. */
  #deliver(end: number): void {
    while (this.#reads.length > 0 && this.#reads[0].step < end) {
      const { value, use } = this.#reads.shift()!;
      if (value instanceof Tensor) {
        use(Number(this.devices.because(LOGGED, () => value.item())));
        value.dispose();
      } else {
        use(value);
      }
    }
  }
}
