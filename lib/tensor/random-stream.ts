// libtorch has one default generator for each device, and dropout takes no other. So a Trainer's run and the code
// beside it each have a stream, and take turns: before a draw, the caller's state is swapped into the default
// generator. While only one of them draws, nothing is swapped.
import { createHash } from 'node:crypto';
import { AsyncVariable } from '../common/async-variable';
import { addon } from './cuda/addon';
import { isDevice, type Device } from './dtype';
import { native, type Opaque } from './native';
import { adopt, type Tensor } from './tensor';

type NativeGenerator = Opaque<'generator'>;

/** The bytes at the start of a generator's state that hold its initial seed. */
const SEED_BYTES = 8;

/** The devices that have a default generator. */
export function generatorDevices(): Device[] {
  return ['cpu', ...Array.from({ length: native.cudaDeviceCount() }, (_, index) => `cuda:${index}` as const)];
}

/** Which of {@link generatorDevices} serves `device`. For one that does not exist, the operator has the error. */
export function generatorDevice(device: unknown): Device {
  if (device === 'cpu' || !isDevice(device)) return 'cpu';
  if (device === 'cuda' && native.cudaDeviceCount() > 0) return `cuda:${addon().currentDevice()}`;
  return generatorDevices().includes(device) ? device : 'cpu';
}

function withState<T>(generator: NativeGenerator, use: (state: Tensor) => T): T {
  const state = adopt(native.generatorState(generator));
  try {
    return use(state);
  } finally {
    state.dispose();
  }
}

function copyState(from: NativeGenerator, to: NativeGenerator): void {
  withState(from, (state) => native.setGeneratorState(to, state.handle));
}

/** A seed that follows from where `generator` stands. The generator does not move. */
export function hashOfState(generator: NativeGenerator): bigint {
  return withState(generator, (state) =>
    createHash('sha256').update(state.toBytes()).digest().readBigInt64LE(),
  );
}

/** Moves `generator` to an unrelated place. The CPU's keeps its initial seed, from which loaders take theirs. */
function jump(generator: NativeGenerator, device: Device): void {
  const seed = withState(generator, (state) => state.toBytes().subarray(0, SEED_BYTES));
  native.setSeed(generator, hashOfState(generator));
  if (device !== 'cpu') return;
  withState(generator, (state) => {
    const bytes = state.toBytes();
    bytes.set(seed);
    native.writeBytes(state.handle, bytes);
    native.setGeneratorState(generator, state.handle);
  });
}

/** One stream's state on one device. */
class DeviceState {
  /** The generator that keeps the state, unless it is in the device's default generator. */
  parked: NativeGenerator | undefined;
  /** Counts draws and writes. */
  moves = 0;
  /** Counts writes. */
  writes = 0;
  /** Whether it may stand where one of its forks began. */
  mayRepeatFork = false;
  /** For a fork: the hash of its first state, and its parent's counts at that time. */
  origin?: { hash: bigint; moves: number; writes: number };
}

/** Whose state each device's default generator holds. */
const holders = new Map<Device, DeviceState>();

/** A state for the default generator of every device. */
export class RandomStream {
  readonly #states = new Map<Device, DeviceState>();
  readonly #forks = new Set<RandomStream>();
  /** The seeds that {@link seedFor} has given since the stream was last seeded, by their owners. */
  #given = { count: 0, seeds: new WeakMap<object, bigint>() };

  /** The stream with no `parent` is that of all code outside runs. */
  constructor(private readonly parent?: RandomStream) {}

  /**
   * A stream that starts where this one stands, until it is closed. If an `earlier` fork could not hand its state
   * back, the new one goes on from there, unless this stream has been seeded since.
   */
  fork(earlier?: RandomStream): RandomStream {
    const fork = new RandomStream(this);
    for (const device of generatorDevices()) {
      const own = this.#stateOn(device);
      const goesOn = earlier?.parent === this && earlier.#stateOn(device).origin?.writes === own.writes;
      const parked = native.newGenerator(device);
      copyState((goesOn ? earlier : this).read(device), parked);
      const origin = { hash: hashOfState(parked), moves: own.moves, writes: own.writes };
      fork.#states.set(device, Object.assign(new DeviceState(), { parked, origin, moves: Number(goesOn) }));
      own.mayRepeatFork = true;
    }
    this.#forks.add(fork);
    return fork;
  }

  /** Ends a fork. A parent that has not moved meanwhile goes on from the fork's state, as a script expects. */
  close(): void {
    const parent = this.parent!;
    parent.#forks.delete(this);
    for (const [device, state] of this.#states) {
      const [theirs, origin] = [parent.#stateOn(device), state.origin!];
      const handsBack = state.moves > 0 && theirs.moves === origin.moves;
      if (!state.parked || handsBack) parent.#hold(device);
      const generator = parent.read(device);
      if (handsBack) {
        native.swapGeneratorStates(generator, state.parked!);
        theirs.moves++;
      } else if (theirs.writes !== origin.writes) {
        // A seed that the parent was given while it was parked has yet to restart cuDNN's RNN dropout.
        copyState(generator, generator);
      }
      // The origin stays only where a later fork may go on from this one.
      if (handsBack || state.moves === 0) state.origin = undefined;
    }
  }

  /** The generator in which this stream's state for `device` can be read. */
  read(device: Device): NativeGenerator {
    return this.#stateOn(device).parked ?? native.defaultGenerator(device);
  }

  /** The generator in which this stream's seed or state for `device` is about to be set. */
  write(device: Device, what: 'seed' | 'state'): NativeGenerator {
    // Setting the default generator restarts cuDNN's RNN dropout, which a run may do and the code beside it may not.
    if (this.parent) this.#hold(device);
    const state = this.#stateOn(device);
    state.moves++;
    state.writes++;
    state.mayRepeatFork = what === 'state';
    if (what === 'seed' && device === 'cpu') this.#given = { count: 0, seeds: new WeakMap() };
    return this.read(device);
  }

  /** Puts this stream's state in the default generator of `device`. It never gives the numbers of one of its forks. */
  prepareDraw(device: Device): void {
    const state = this.#stateOn(device);
    if (state.mayRepeatFork && this.#forks.size > 0) {
      const hash = hashOfState(this.read(device));
      const repeats = [...this.#forks].some((fork) => fork.#stateOn(device).origin?.hash === hash);
      if (repeats) jump(this.read(device), device);
    }
    state.mayRepeatFork = false;
    state.moves++;
    this.#hold(device);
  }

  /** Puts this stream's states in the default generators, ahead of any draw. */
  makeCurrent(): void {
    for (const device of this.#states.keys()) this.#hold(device);
  }

  /** A seed that only `owner` gets, until this stream is seeded again. Nothing is drawn. */
  seedFor(owner: object): bigint {
    const { seeds } = this.#given;
    if (seeds.has(owner)) return seeds.get(owner)!;
    const [generator, place] = [this.read('cpu'), this.#given.count++];
    // The first owner gets the initial seed itself, except in a run, whose training loader has it.
    const isFirst = place === 0 && !this.parent;
    const seed = isFirst ? BigInt(native.initialSeed(generator)) : hashOfState(generator) + BigInt(place);
    seeds.set(owner, seed);
    return seed;
  }

  #hold(device: Device): void {
    const state = this.#stateOn(device);
    if (!state.parked) return;
    native.swapGeneratorStates(native.defaultGenerator(device), state.parked);
    holders.get(device)!.parked = state.parked;
    state.parked = undefined;
    holders.set(device, state);
  }

  /** A fork has every device from the start, so a missing state is the first on its device. */
  #stateOn(device: Device): DeviceState {
    let state = this.#states.get(device);
    if (!state) this.#states.set(device, (state = new DeviceState()));
    if (!holders.has(device)) holders.set(device, state);
    return state;
  }
}

/** What the running code draws from. */
export interface RandomContext {
  readonly stream: RandomStream;
  /** What `withGenerator` has put in place of the default generators. */
  standIn?: object;
}

/** The random context of the running code. */
export const randomContext = new AsyncVariable<RandomContext>({ stream: new RandomStream() });
