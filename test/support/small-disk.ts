// Runs a program beside a small file system of its own, which it can fill. No other process sees the mount.
import { execFileSync } from 'node:child_process';
import type * as Fs from 'node:fs';
import type * as fulmen from 'fulmen';

/** A file system of 1 MiB. */
export interface SmallDisk {
  fs: typeof Fs;
  folder: string;
  /** Takes all the room that is left. */
  fill(): void;
  free(): void;
  makeReadOnly(): void;
  /** Fulmen's warnings so far. */
  warnings: string[];
}

const MOUNT = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"';
const DISK = `{
  fs, folder, warnings,
  fill() { try { fs.writeFileSync(folder + '/filler', Buffer.alloc(2 ** 21)); } catch {} },
  free() { fs.rmSync(folder + '/filler'); },
  makeReadOnly() { require('node:child_process').execFileSync('mount', ['-o', 'remount,ro', folder]); },
}`;

/** The JSON result of `program`, with the disk mounted on `folder`. The program travels as source text. */
export function onSmallDisk<T>(
  folder: string,
  program: (library: typeof fulmen, disk: SmallDisk) => Promise<T>,
): T {
  const source = `
    const [fs, folder, warnings] = [require('node:fs'), ${JSON.stringify(folder)}, []];
    process.emitWarning = (message) => warnings.push(message);
    (${String(program)})(require(${JSON.stringify(require.resolve('fulmen'))}), ${DISK})
      .then((result) => console.log(JSON.stringify(result)));`;
  const user = process.getuid?.() === 0 ? [] : ['--user', '--map-root-user'];
  const command = [...user, '--mount', 'sh', '-c', MOUNT, folder, process.execPath, '-e', source];
  return JSON.parse(execFileSync('unshare', command, { encoding: 'utf8', env: process.env })) as T;
}
