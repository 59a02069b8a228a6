// Turns StableHLO into executables, through the cache on disk.
import { wait, type Task } from '../common/task';
import { DiskCache } from './disk-cache';
import type { Client, Executable, Source } from './pjrt';

/** Prints a line for the strategy's option `debug`, if that is on. */
export type Debug = ((message: string) => void) | undefined;

/** One client's compiler. */
export class Compiler {
  /** The executables that it has made or loaded. */
  count = 0;
  readonly #cache: DiskCache;

  constructor(
    private readonly client: Client,
    private readonly debug: Debug,
  ) {
    this.#cache = new DiskCache(client);
  }

  /** Compiles on another thread while the task is suspended, or with `blocks` on this one. `cause` is for `debug`. */
  *compile(source: Source, cause: string, blocks: boolean): Task<Executable> {
    const started = performance.now();
    const cached = this.#cache.read(source);
    const given = { ...source, text: cached ?? source.text };
    const executable = yield* wait(blocks ? this.client.compileSync(given) : this.client.compile(given));
    if (!cached) this.#cache.write(source, executable.serialize());
    const program = `program ${++this.count}`;
    const what = cached ? `loaded ${program} from the cache` : `compiled ${program}`;
    this.debug?.(`${what} in ${Math.round(performance.now() - started)} ms, for ${cause}`);
    return executable;
  }
}
