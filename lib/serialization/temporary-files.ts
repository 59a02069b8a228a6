// Temporary files carry their writer's name, so that a later writer can remove those of one that was killed.
import { randomBytes } from 'node:crypto';
import { readFileSync, readlinkSync } from 'node:fs';
import { readdir, rm, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import path from 'node:path';
import { attempt, codeOf } from '../common/errors';

/** A file that has not grown for this long has no writer, whichever machine made it. */
const ABANDONED_AFTER_MS = 24 * 3600 * 1000;
const NAME = /^\.fulmen-(?<host>\w*)-(?<pid>\d+)-(?:(?<namespace>\d+)-(?<start>\d+)-)?\w+\.tmp$/;

/** A process. Containers repeat each other's pids, which the pid namespace and the start time tell apart. */
type Writer = Record<'host' | 'pid' | 'namespace' | 'start', string>;

const self: Writer = {
  host: hostname().replace(/\W/g, '_'),
  pid: String(process.pid),
  namespace: attempt(() => /\d+/.exec(readlinkSync('/proc/self/ns/pid'))?.[0]) ?? '0',
  start: attempt(() => readFileSync('/proc/self/stat', 'utf8').split(') ').at(-1)?.split(' ')[19]) ?? '0',
};

/** A new path in `folder`. A `tag` of letters and digits says what it is for. */
export function temporaryFile(folder: string, tag = ''): string {
  const { host, pid, namespace, start } = self;
  return path.join(
    folder,
    `.fulmen-${host}-${pid}-${namespace}-${start}-${randomBytes(6).toString('hex')}${endingOf(tag)}`,
  );
}

/** How the names of the temporary files with `tag` end. */
export function endingOf(tag: string): string {
  return `${tag && '_'}${tag}.tmp`;
}

/** The files that killed writers left in `folder`, or only those with `tag`. */
export async function abandonedFiles(folder: string, tag = ''): Promise<string[]> {
  const files: string[] = [];
  for (const name of await readdir(folder).catch(() => [])) {
    const writer = NAME.exec(name)?.groups;
    if (!writer || !name.endsWith(endingOf(tag))) continue;
    const file = path.join(folder, name);
    const stats = await stat(file).catch(() => undefined);
    if (stats && isAbandoned(writer, Date.now() - stats.mtimeMs)) files.push(file);
  }
  return files;
}

/** Removes what killed writers left in `folder`: each file can be as large as a checkpoint. */
export async function removeAbandoned(folder: string): Promise<void> {
  for (const file of await abandonedFiles(folder)) await rm(file).catch(() => undefined);
}

function isAbandoned(
  { host, pid, namespace = self.namespace, start }: Partial<Writer>,
  idleMs: number,
): boolean {
  if (idleMs > ABANDONED_AFTER_MS) return true;
  if (host !== self.host) return false;
  // Another container's processes cannot be seen. One that this process replaced has not written since.
  if (namespace !== self.namespace) return idleMs > process.uptime() * 1000;
  return pid === self.pid ? start !== self.start : hasEnded(Number(pid));
}

function hasEnded(pid: number): boolean {
  try {
    process.kill(pid, 0);
    return false;
  } catch (error) {
    return codeOf(error) === 'ESRCH';
  }
}
