// An all-gather that a rank may leave out. A collective cannot be one: the ranks that do not call it would pair
// their next collective with it. So the data goes through the store, where each rank also says how many collectives
// it has started. A rank that has started more than the caller has passed the caller's place in the program.
import { native } from './native';
import { PrefixStore, type Store } from './store';
import { currentWorld, type World } from './world';

/** A TCP store refuses values of more than 8 MiB. */
const CHUNK_BYTES = 2 ** 22;
/** The shortest and the longest pause between two looks at the store, in milliseconds. */
const PAUSE = { first: 0.05, longest: 5 };
/**
 * A rank shows twice its count of collectives, plus this after a side operation: one that involves only some
 * ranks, such as `recv`.
 */
const IN_SIDE_OPERATION = 1;
/** A rank's slot in a round holds the number of its chunks, or this if the round went ahead without the rank. */
const ABSENT = '-1';

const sleeper = new Int32Array(new SharedArrayBuffer(4));

/** One rank's end. Between two collectives the calls form rounds, and all ranks in a round get the same result. */
export class OptionalGather {
  readonly #store: Store;
  readonly #world: World;
  readonly #throwIfFailed: () => void;
  /** Shows this rank's place, at no cost to a rank that moves on within milliseconds. */
  readonly #show: (offset: number) => void;
  #position = 0;
  #round = 0;
  /** The keys of this rank's slots and chunks that are still in the store. */
  readonly #keys: string[] = [];

  /** Every rank makes one, between the same two collectives of `world`. */
  constructor(world: World, throwIfFailed: () => void) {
    this.#store = new PrefixStore('optional-gather', world.group.settings.store);
    this.#world = world;
    this.#throwIfFailed = throwIfFailed;
    world.own(this.#store);
    const beacon = native.startBeacon(this.#store.native, `position/${world.group.rank()}`);
    world.own({ close: () => native.closeBeacon(beacon) });
    this.#show = (offset) => native.setBeacon(beacon, 2 * this.#position + offset);
    world.watch((involvesAll) => {
      if (involvesAll) [this.#position, this.#round] = [this.#position + 1, 0];
      this.#show(involvesAll ? 0 : IN_SIDE_OPERATION);
    });
    // A script that has called initProcessGroup itself has a second world, in which a rank can wait as well.
    if (currentWorld() !== world && world.group.size() > 1)
      currentWorld()?.watch(() => world.isOpen && this.#show(IN_SIDE_OPERATION));
  }

  /** How many collectives of all ranks this one has started. */
  get position(): number {
    return this.#position;
  }

  /**
   * Blocks until each rank has joined the round or gone past it, and gives their data in rank order. One whose
   * latest operation was a side operation may be waiting for this rank, and is left out after `patience` ms.
   */
  gather(data: Uint8Array, patience: number): (Uint8Array | undefined)[] {
    const { group } = this.#world;
    const earlierKeys = this.#keys.splice(0);
    this.#show(0);
    while (!this.#post(data)) this.#round++;
    const start = performance.now();
    const all = group.settings.ranks.map((rank) =>
      rank === group.rank() ? data : this.#fetch(rank, start, patience),
    );
    this.#round++;
    // No rank is in an earlier round any more.
    for (const key of earlierKeys) this.#store.deleteKey(key);
    return all;
  }

  /** Says whether this rank was in time for the round. */
  #post(data: Uint8Array): boolean {
    const slot = this.#slotOf(this.#world.group.rank());
    const chunks = Math.ceil(data.length / CHUNK_BYTES);
    for (let i = 0; i < chunks; i++) {
      this.#store.set(`${slot}/${i}`, data.subarray(i * CHUNK_BYTES, (i + 1) * CHUNK_BYTES));
      this.#keys.push(`${slot}/${i}`);
    }
    this.#keys.push(slot);
    return String(this.#store.compareSet(slot, '', `${chunks}`)) !== ABSENT;
  }

  #fetch(rank: number, start: number, patience: number): Uint8Array | undefined {
    const { timeout } = this.#world.group.settings;
    const slot = this.#slotOf(rank);
    for (let pause = PAUSE.first; ; pause = Math.min(2 * pause, PAUSE.longest)) {
      // The position is read first, because a rank may post and then move on between the two reads.
      const lead = (this.#number(`position/${rank}`) ?? 0) - 2 * this.#position;
      const waited = performance.now() - start;
      if (lead === IN_SIDE_OPERATION && waited > patience) this.#store.compareSet(slot, '', ABSENT);
      const chunks = this.#number(slot);
      if (chunks !== undefined && chunks >= 0)
        return Buffer.concat(Array.from({ length: chunks }, (_, i) => this.#store.get(`${slot}/${i}`)));
      if (chunks !== undefined || lead > IN_SIDE_OPERATION) return undefined;
      this.#throwIfFailed();
      if (waited > timeout) throw new Error(`Rank ${rank} kept the others waiting for ${timeout} ms.`);
      Atomics.wait(sleeper, 0, 0, pause);
    }
  }

  #slotOf(rank: number): string {
    return `${this.#position}/${this.#round}/${rank}`;
  }

  #number(key: string): number | undefined {
    return this.#store.check([key]) ? Number(String(this.#store.get(key))) : undefined;
  }
}
