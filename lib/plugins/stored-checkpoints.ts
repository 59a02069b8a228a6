// What a CheckpointIO has stored, as far as that can be seen: through its own `listCheckpoints`, or else on the disk
// or in the bucket that it writes to. One that has neither shows only what it can load.
import { describe, isArray, isPlainObject } from '../common/values';
import type { Awaitable } from '../core';
import type { CheckpointFinder } from '../core/callback';
import { exists, isUrl, joinLocation, listFolder, nameBelow, parentOf, statFile } from '../storage';
import type { FolderEntry } from '../storage';
import { isTransient } from '../storage/retry';

/** A checkpoint, as `CheckpointIO.listCheckpoints` gives it. */
export interface StoredCheckpoint {
  /** The path that it was saved under. */
  path: string;
  /** When it was saved, as a date or in milliseconds since 1970. */
  savedAt: Date | number;
}

/** The part of a `CheckpointIO` that is asked. */
interface Reader {
  loadCheckpoint(path: string): Awaitable<unknown>;
  listCheckpoints?(folder: string): Awaitable<readonly StoredCheckpoint[]>;
  hasCheckpoint?(path: string): Awaitable<boolean>;
  usesStorage?(): boolean;
  wrappedIo?(): Reader;
}

/** How many files are asked for their times at once. */
const BATCH = 16;

/** @internal One look at the checkpoints of a `CheckpointIO`. It remembers listings, so make a new one after a save. */
export class StoredCheckpoints implements CheckpointFinder {
  readonly #io: Reader;
  /** For each folder that the `CheckpointIO` has listed, the times of its files by their names below it. */
  readonly #listings = new Map<string, Promise<Map<string, number>>>();

  constructor(io: Reader) {
    this.#io = io.wrappedIo?.() ?? io;
  }

  /** Whether the files in `folder` can be seen. */
  canList(folder: string): boolean {
    return this.#io.listCheckpoints !== undefined || this.#isInSight(folder);
  }

  /** Whether anything can be seen to have this name. */
  async exists(file: string): Promise<boolean> {
    if (!this.#io.listCheckpoints) return this.#isInSight(file) && exists(file);
    return this.#io.hasCheckpoint?.(file) ?? (await this.timeOf(file)) !== undefined;
  }

  /** When `file` was saved, or `undefined` if it cannot be seen. */
  async timeOf(file: string): Promise<number | undefined> {
    if (!this.#io.listCheckpoints)
      return this.#isInSight(file) ? (await statFile(file))?.modifiedMs : undefined;
    const folder = parentOf(file);
    return (await this.#listing(folder)).get(nameBelow(folder, file) ?? '');
  }

  /** What lies directly in `folder`. */
  async entriesIn(folder: string): Promise<FolderEntry[]> {
    if (!this.#io.listCheckpoints) return this.#isInSight(folder) ? listFolder(folder) : [];
    const listing = await this.#listing(folder);
    const names = new Set(Array.from(listing.keys(), (name) => name.split('/')[0]));
    return Array.from(names, (name) => ({ name, isFile: listing.has(name) }));
  }

  async find(folder: string, pattern: RegExp, depth = 1, prefix = ''): Promise<string[]> {
    const found: string[] = [];
    for (const entry of await this.entriesIn(joinLocation(folder, prefix))) {
      const name = prefix + entry.name;
      if (!entry.isFile && depth > 1)
        found.push(...(await this.find(folder, pattern, depth - 1, `${name}/`)));
      if (pattern.test(name)) found.push(joinLocation(folder, name));
    }
    return found;
  }

  /** Those of `paths` that are files, the newest first. Any that is older than the file `since` is left out. */
  async newestFirst(paths: Iterable<string>, since?: string): Promise<string[]> {
    const earliest = (since ? await this.timeOf(since) : undefined) ?? -Infinity;
    const waiting = [...new Set(paths)];
    const files: { file: string; time: number }[] = [];
    while (waiting.length > 0) {
      const batch = waiting.splice(0, BATCH);
      for (const [i, time] of (await Promise.all(batch.map((file) => this.timeOf(file)))).entries())
        if (time !== undefined && time >= earliest) files.unshift({ file: batch[i], time });
    }
    return files.sort((a, b) => b.time - a.time).map(({ file }) => file);
  }

  /** Those of `paths` that a `CheckpointIO` with no listing can load, the furthest step first. */
  async furthestFirst(paths: Iterable<string>): Promise<string[]> {
    if (this.#io.listCheckpoints || this.#io.usesStorage?.()) return [];
    const files: { file: string; step: number }[] = [];
    for (const file of new Set(paths)) {
      const checkpoint = await this.#loadIfStored(file);
      if (isPlainObject(checkpoint)) files.push({ file, step: Number(checkpoint.global_step) });
    }
    return files.sort((a, b) => b.step - a.step).map(({ file }) => file);
  }

  async #loadIfStored(file: string): Promise<unknown> {
    const io = this.#io;
    if (io.hasCheckpoint) return (await io.hasCheckpoint(file)) ? io.loadCheckpoint(file) : undefined;
    try {
      return await io.loadCheckpoint(file);
    } catch (error) {
      // Starting afresh during an outage would overwrite the checkpoint. Any other failure is taken for its absence.
      if (isTransient(error)) throw error;
      return undefined;
    }
  }

  /** A `CheckpointIO` with its own way to a URL may have its own credentials too, so the built-in stores keep out. */
  #isInSight(location: string): boolean {
    return !isUrl(location) || this.#io.usesStorage?.() === true;
  }

  #listing(folder: string): Promise<Map<string, number>> {
    const listing = this.#listings.get(folder) ?? this.#list(folder);
    this.#listings.set(folder, listing);
    return listing;
  }

  async #list(folder: string): Promise<Map<string, number>> {
    const listed: unknown = await this.#io.listCheckpoints!(folder);
    if (!isArray(listed) || !listed.every(isStoredCheckpoint)) {
      throw new TypeError(
        `${this.#io.constructor.name}.listCheckpoints: expected an array of { path, savedAt }, received ${describe(listed)}.`,
      );
    }
    const times = new Map(
      listed.map(({ path, savedAt }) => [nameBelow(folder, path) ?? '', Number(savedAt)]),
    );
    times.delete('');
    return times;
  }
}

function isStoredCheckpoint(value: unknown): value is StoredCheckpoint {
  const { path, savedAt } = (value ?? {}) as Partial<StoredCheckpoint>;
  return typeof path === 'string' && Number.isFinite(Number(savedAt));
}
