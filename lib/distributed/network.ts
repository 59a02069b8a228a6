// Which of this machine's addresses a job uses.
import { createSocket } from 'node:dgram';
import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, MisconfigurationError } from '../common/errors';
import { warn } from '../common/warn';

/** The address of a job that stays on one machine. */
export const LOOPBACK = '127.0.0.1';

const ANY_PORT = 9;
const FIRST_LOOKUP_PAUSE = 100;
const LONGEST_LOOKUP_PAUSE = 2000;

/** Whether `host` names this machine in a way that no other can use. */
export function isLoopback(host: string): boolean {
  return host === 'localhost' || host === '::1' || /^127(\.\d+){3}$/.test(host);
}

/** Whether the variables of torchrun or of a Kubernetes pod put `worldSize` ranks on several machines. */
export function spansMachines(env: Readonly<Record<string, string | undefined>>, worldSize: number): boolean {
  return Number(env.LOCAL_WORLD_SIZE || (env.KUBERNETES_SERVICE_HOST ? 1 : Infinity)) < worldSize;
}

/** Warns that ranks on other machines cannot join a job that meets at the loopback address `host`. */
export function warnOfLoopback(call: string, host: string): void {
  warn(
    `${call}: the ranks meet at '${host}', so those on other machines cannot join, and this one will wait for them. ` +
      "Set MASTER_ADDR to the first machine's name or address on every machine, the first included.",
  );
}

/** Waits for the name `host` to resolve: a scheduler may start a worker before it has published the master's. */
async function resolve(host: string, timeout: number, signal?: AbortSignal): Promise<LookupAddress> {
  const deadline = performance.now() + timeout;
  for (let pause = FIRST_LOOKUP_PAUSE; ; pause = Math.min(2 * pause, LONGEST_LOOKUP_PAUSE)) {
    try {
      return await lookup(host);
    } catch (cause) {
      if (!['ENOTFOUND', 'EAI_AGAIN', 'EAI_FAIL'].includes(codeOf(cause) ?? '')) throw cause;
      const problem = `The name '${host}', where the ranks meet, does not resolve (${codeOf(cause)})`;
      if (performance.now() >= deadline)
        throw new MisconfigurationError(`${problem} after ${timeout} ms. Check MASTER_ADDR.`, { cause });
      if (pause === FIRST_LOOKUP_PAUSE) warn(`${problem}. This rank waits for it for up to ${timeout} ms.`);
    }
    await sleep(Math.max(Math.min(pause, deadline - performance.now()), 1));
    signal?.throwIfAborted();
  }
}

/** The address at which the other ranks of a job that meets at `host` can reach this machine. */
export async function addressToward(host: string, timeout: number, signal?: AbortSignal): Promise<string> {
  if (isLoopback(host)) return LOOPBACK;
  const { address, family } = await resolve(host, timeout, signal);
  // Connecting a datagram socket sends nothing: it only asks the kernel for the route.
  const socket = createSocket(family === 6 ? 'udp6' : 'udp4');
  try {
    socket.connect(ANY_PORT, address);
    await once(socket, 'connect');
    const own = socket.address().address;
    // Debian resolves a machine's own name to a loopback address.
    return isLoopback(own) ? (outwardAddress() ?? LOOPBACK) : own;
  } finally {
    socket.close();
  }
}

/** The interfaces that `GLOO_SOCKET_IFNAME` names. They take the place of an address. */
export function chosenInterfaces(): string[] {
  return process.env.GLOO_SOCKET_IFNAME?.split(',').filter(Boolean) ?? [];
}

function outwardAddress(): string | undefined {
  const interfaces = networkInterfaces();
  const [name] = chosenInterfaces();
  const candidates = (name ? [interfaces[name]] : Object.values(interfaces)).flat();
  return candidates.find((entry) => entry?.family === 'IPv4' && !entry.internal)?.address;
}
