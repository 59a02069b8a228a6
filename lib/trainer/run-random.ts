// Gives each run a random stream of its own, which the code beside it can neither see nor move.
import { intercept, type Task } from '../common/task';
import { backendOf, defaultGenerator, defaultGeneratorOf, type Device, type Tensor } from '../tensor';
import { randomContext, type RandomContext, type RandomStream } from '../tensor/random-stream';

/** The state of the CPU's generator, and then of the run's GPU's, if it has one. */
export type RandomState = Tensor[];

/** The random numbers of one Trainer. Between runs they are those of the calling code. */
export class RunRandom {
  #generators = [defaultGenerator];
  #context: RandomContext | undefined;
  #lastStream: RandomStream | undefined;

  /** Runs `task` on a stream that starts where the caller's stands. The work that it waits for draws from that too. */
  *isolate<T>(task: Task<T>): Task<T> {
    const stream = (this.#lastStream = randomContext.value.stream.fork(this.#lastStream));
    const context = (this.#context = { stream });
    const stopTracking = randomContext.track();
    try {
      return yield* intercept((stretch) => {
        let result!: ReturnType<typeof stretch>;
        randomContext.run(context, () => (result = stretch()).value);
        return result;
      }, task);
    } finally {
      this.#context = undefined;
      stopTracking();
      stream.close();
    }
  }

  /** Whether the calling code is part of the run: its loops, or a hook that has not yet ended. */
  get isInside(): boolean {
    return randomContext.value === this.#context;
  }

  /** The run has a device, and may draw there too. */
  useDevice(device: Device): void {
    this.#generators = backendOf(device).isHost
      ? [defaultGenerator]
      : [defaultGenerator, defaultGeneratorOf(device)];
  }

  /** A copy of the stream's state. */
  state(): RandomState {
    return this.#inside(() => this.#generators.map((generator) => generator.getState()));
  }

  /** Continues from `state`. Setting a GPU's generator restarts cuDNN's RNN dropout, so an equal state is left alone. */
  load(state: RandomState): void {
    this.#inside(() =>
      this.#generators.forEach((generator, index) => {
        if (state[index] && !generator.getState().equal(state[index])) generator.setState(state[index]);
      }),
    );
  }

  #inside<T>(body: () => T): T {
    return randomContext.runSync(this.#context ?? randomContext.value, body);
  }
}
