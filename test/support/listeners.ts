// The sockets on which this process listens.
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** The inodes of this process's sockets. */
function ownSockets(): string[] {
  return readdirSync('/proc/self/fd').flatMap((descriptor) => {
    try {
      return /^socket:\[(\d+)\]$/.exec(readlinkSync(`/proc/self/fd/${descriptor}`))?.[1] ?? [];
    } catch {
      return [];
    }
  });
}

function rowsOf(table: string): string[][] {
  const file = `/proc/net/${table}`;
  const lines = existsSync(file) ? readFileSync(file, 'utf8').split('\n') : [];
  return lines.map((line) => line.trim().split(/\s+/));
}

/**
 * Gives a function that lists the TCP addresses and ports opened since this call, as the kernel writes them, and
 * `withUnix` the paths of Unix sockets too. Jest may have run other files in this process.
 */
export function watchListeners({ withUnix = false } = {}): () => string[] {
  const before = ownSockets();
  return () => {
    const opened = ownSockets().filter((inode) => !before.includes(inode));
    if (opened.length === 0) return [];
    const tcp = ['tcp', 'tcp6'].flatMap(rowsOf).filter((row) => row[3] === '0A' && opened.includes(row[9]));
    const unix = (withUnix ? rowsOf('unix') : []).filter(
      (row) => row[3] === '00010000' && opened.includes(row[6]),
    );
    return [...tcp.map((row) => row[1]), ...unix.map((row) => row[7])];
  };
}
