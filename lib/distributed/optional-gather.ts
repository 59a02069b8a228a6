// An all-gather that a rank may leave out. A collective cannot be one: the ranks that do not call it would pair
// their next collective with it. So the data goes through the store, where each rank also says how many collectives
// it has started. A rank that has started more than the caller has passed the caller's place in the program.
import { PrefixStore, type Store } from './store';
import { currentWorld, type World } from './world';

/** A TCP store refuses values of more than 8 MiB. */
const CHUNK_BYTES = 2 ** 22;
/** The shortest and the longest pause between two looks at the store, in milliseconds. */
const PAUSE = { first: 0.05, longest: 5 };
/** How long to wait for a rank whose last operation involved only some ranks, as it may be waiting for this one. */
const SIDE_OPERATION_PATIENCE = 5000;
/** Added to a rank's published count after such an operation. */
const IN_SIDE_OPERATION = 0.5;

const sleeper = new Int32Array(new SharedArrayBuffer(4));

/** Gives this rank's present data for a label, or nothing if it has none. */
export type ReadLabel = (label: string) => Uint8Array | undefined;

/** One rank's end. Between two collectives, the ranks' nth calls with one label belong together. */
export class OptionalGather {
  readonly #store: Store;
  readonly #rank: number;
  readonly #world: World;
  readonly #throwIfFailed: () => void;
  /** The collectives of all ranks that this one has started. */
  #position = 0;
  /** How often each topic, which is a label at a position, has been posted, and the keys of those posts. */
  readonly #posted = new Map<string, { count: number; keys: string[][] }>();

  /** Every rank makes one, between the same two collectives of `world`. */
  constructor(world: World, throwIfFailed: () => void) {
    this.#store = world.own(new PrefixStore('optional-gather', world.group.settings.store));
    this.#rank = world.group.rank();
    this.#world = world;
    this.#throwIfFailed = throwIfFailed;
    this.#publishPosition();
    world.watch((involvesAll) => {
      if (involvesAll) this.#position++;
      this.#publishPosition(involvesAll ? 0 : IN_SIDE_OPERATION);
    });
    // A script that has called initProcessGroup itself has a second world, in which a rank can wait as well.
    if (currentWorld() !== world && world.group.size() > 1)
      currentWorld()?.watch(() => world.isOpen && this.#publishPosition(IN_SIDE_OPERATION));
  }

  /**
   * Blocks until each other rank has made this call or gone past it, and gives their data in rank order. One that
   * went past gives that of its last call since the last collective, if it made any. This rank's place is empty.
   */
  gather(label: string, read: ReadLabel): (Uint8Array | undefined)[] {
    const topic = `${this.#position}/${label}`;
    const count = (this.#posted.get(topic)?.count ?? 0) + 1;
    this.#publishPosition();
    this.#post(topic, count, read(label));
    this.#store.set(`request/${this.#rank}`, JSON.stringify([this.#position, label, count]));
    this.#waitForPeers(topic, count, read);
    const data = this.#world.group.settings.ranks.map((rank) =>
      rank === this.#rank ? undefined : this.#fetch(topic, count, rank),
    );
    this.#deleteReadPosts(topic);
    return data;
  }

  #waitForPeers(topic: string, count: number, read: ReadLabel): void {
    const { ranks, timeout } = this.#world.group.settings;
    const start = performance.now();
    let awaited = ranks.filter((rank) => rank !== this.#rank);
    for (let pause = PAUSE.first; ; pause = Math.min(2 * pause, PAUSE.longest)) {
      // Requests are read first: one made by a rank that has just finished this very call must not be answered early.
      const requests = pause === PAUSE.longest ? this.#requestsOfLowerRanks() : [];
      const waited = performance.now() - start;
      const passedAt = this.#position + (waited > SIDE_OPERATION_PATIENCE ? IN_SIDE_OPERATION : 1);
      awaited = awaited.filter(
        (rank) => this.#number(`${topic}/${rank}`) < count && this.#number(`position/${rank}`) < passedAt,
      );
      if (awaited.length === 0) return;
      // Ranks that wait under different labels would wait for ever, so the higher one answers the lower.
      for (const [position, label, wanted] of requests) {
        const other = `${position}/${label}`;
        if (position === this.#position && (this.#posted.get(other)?.count ?? 0) < wanted)
          this.#post(other, wanted, read(label));
      }
      this.#throwIfFailed();
      if (waited > timeout) throw new Error(`Rank ${awaited[0]} kept the others waiting for ${timeout} ms.`);
      Atomics.wait(sleeper, 0, 0, pause);
    }
  }

  #requestsOfLowerRanks(): [position: number, label: string, count: number][] {
    return Array.from({ length: this.#rank }, (_, rank) => `request/${rank}`)
      .filter((key) => this.#store.check([key]))
      .map((key) => JSON.parse(String(this.#store.get(key))) as [number, string, number]);
  }

  #post(topic: string, count: number, data: Uint8Array = new Uint8Array()): void {
    const keys: string[] = [];
    for (let start = 0; start < data.length; start += CHUNK_BYTES) {
      const key = `${topic}/${this.#rank}/${count}/${keys.length}`;
      this.#store.set(key, data.subarray(start, start + CHUNK_BYTES));
      keys.push(key);
    }
    this.#store.set(`${topic}/${this.#rank}`, `${count}`);
    this.#posted.set(topic, { count, keys: [...(this.#posted.get(topic)?.keys ?? []), keys] });
  }

  #fetch(topic: string, count: number, rank: number): Uint8Array | undefined {
    const post = `${topic}/${rank}/${Math.min(count, this.#number(`${topic}/${rank}`))}`;
    const chunks: Buffer[] = [];
    while (this.#store.check([`${post}/${chunks.length}`]))
      chunks.push(this.#store.get(`${post}/${chunks.length}`));
    return chunks.length > 0 ? Buffer.concat(chunks) : undefined;
  }

  /** All ranks have reached this call, so none still needs the posts of earlier positions or of earlier calls. */
  #deleteReadPosts(current: string): void {
    for (const [topic, { keys }] of this.#posted) {
      const isOver = !topic.startsWith(`${this.#position}/`);
      if (isOver) this.#posted.delete(topic);
      const read = isOver ? [...keys, [`${topic}/${this.#rank}`]] : [];
      if (topic === current) read.push(...keys.splice(0, keys.length - 1));
      for (const key of read.flat()) this.#store.deleteKey(key);
    }
  }

  #publishPosition(offset = 0): void {
    try {
      this.#store.set(`position/${this.#rank}`, `${this.#position + offset}`);
    } catch {
      // The store has gone with rank 0. The collective that is starting reports that, and names the rank.
    }
  }

  #number(key: string): number {
    return this.#store.check([key]) ? Number(String(this.#store.get(key))) : 0;
  }
}
