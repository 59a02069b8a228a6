// Which of this machine's addresses a job uses.
import { createSocket } from 'node:dgram';
import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';

/** The address of a job that stays on one machine. */
export const LOOPBACK = '127.0.0.1';

const ANY_PORT = 9;

/** Whether `host` names this machine in a way that no other can use. */
export function isLoopback(host: string): boolean {
  return host === 'localhost' || host === '::1' || /^127(\.\d+){3}$/.test(host);
}

/** The address at which the other ranks of a job that meets at `host` can reach this machine. */
export async function addressToward(host: string): Promise<string> {
  if (isLoopback(host)) return LOOPBACK;
  const { address, family } = await lookup(host);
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
