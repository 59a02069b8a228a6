// The TCP sockets on which this process listens.
import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** The addresses and ports on which this process listens, as the kernel writes them. */
function listeners(): string[] {
  const targetOf = (descriptor: string): string => {
    try {
      return readlinkSync(`/proc/self/fd/${descriptor}`);
    } catch {
      return '';
    }
  };
  const own = readdirSync('/proc/self/fd').map(targetOf);
  return ['tcp', 'tcp6']
    .filter((table) => readdirSync('/proc/net').includes(table))
    .flatMap((table) => readFileSync(`/proc/net/${table}`, 'utf8').split('\n'))
    .map((line) => line.trim().split(/\s+/))
    .filter((fields) => fields[3] === '0A' && own.includes(`socket:[${fields[9]}]`))
    .map((fields) => fields[1]);
}

/** Gives a function that lists those opened since this call. Jest may have run other files in this process. */
export function watchListeners(): () => string[] {
  const before = listeners();
  return () => listeners().filter((listener) => !before.includes(listener));
}
