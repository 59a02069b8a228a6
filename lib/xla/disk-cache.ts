// Executables on disk, so that a later run or process need not compile them again.
import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { attempt, messageOf } from '../common/errors';
import { warnOnce } from '../common/warn';
import { cacheRoot } from '../runtime';
import { readIfReadable } from '../runtime/files';
import type { Client, Source } from './pjrt';

const MAX_BYTES = 4 * 2 ** 30;
const DIGEST_BYTES = 32;

const digestOf = (data: string | Uint8Array): Buffer => createHash('sha256').update(data).digest();

/** What decides an executable besides its source. The processor counts, because the CPU's compiler uses all its features. */
function describeCompiler({ plugin, version, deviceKind }: Client): unknown[] {
  const { size, mtimeMs } = statSync(plugin.file);
  const instructions = /^flags.*/m.exec(String(readIfReadable('/proc/cpuinfo')))?.[0];
  const { XLA_FLAGS, LIBTPU_INIT_ARGS } = process.env;
  return [size, mtimeMs, version, deviceKind, instructions, XLA_FLAGS, LIBTPU_INIT_ARGS];
}

/** One file for each executable, named by its source and compiler. It starts with the digest of the rest. */
export class DiskCache {
  readonly #compiler: unknown[];

  constructor(
    client: Client,
    private readonly folder = path.join(cacheRoot(), 'xla-executables'),
  ) {
    this.#compiler = describeCompiler(client);
  }

  /** What `source` was compiled to. A damaged file, which XLA would trust, counts as none. */
  read(source: Source): Uint8Array | undefined {
    const contents = attempt(() => readFileSync(this.#fileOf(source)));
    if (!contents) return undefined;
    const executable = contents.subarray(DIGEST_BYTES);
    return digestOf(executable).equals(contents.subarray(0, DIGEST_BYTES)) ? executable : undefined;
  }

  /** A cache that cannot be written costs only time, so that is a warning. */
  write(source: Source, executable: Uint8Array): void {
    const partial = path.join(this.folder, `${randomUUID()}.partial`);
    try {
      mkdirSync(this.folder, { recursive: true, mode: 0o700 });
      this.#makeRoom();
      writeFileSync(partial, Buffer.concat([digestOf(executable), executable]));
      renameSync(partial, this.#fileOf(source));
    } catch (error) {
      attempt(() => rmSync(partial));
      const reason = messageOf(error).split(',')[0];
      warnOnce(
        `XLA's executables cannot be kept in ${this.folder} (${reason}). FULMEN_CACHE sets another folder.`,
      );
    }
  }

  #fileOf({ text, replicas }: Source): string {
    return path.join(this.folder, digestOf(JSON.stringify([this.#compiler, replicas, text])).toString('hex'));
  }

  /** Removes the oldest files beyond the limit. Another process may be doing the same. */
  #makeRoom(): void {
    const files = readdirSync(this.folder).flatMap((name) => {
      const file = path.join(this.folder, name);
      const stats = statSync(file, { throwIfNoEntry: false });
      return stats ? [{ file, size: stats.size, time: stats.mtimeMs }] : [];
    });
    let total = 0;
    for (const { file, size } of files.sort((a, b) => b.time - a.time)) {
      if ((total += size) > MAX_BYTES) rmSync(file, { force: true });
    }
  }
}
