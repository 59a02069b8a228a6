// Ports for servers that must be told theirs before they start.
import { createSocket, type Socket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';

/** Linux picks from 32768 up for a socket that names no port, so none of those takes one of these in between. */
const [FIRST, LAST] = [21_000, 22_000];

/** A test holds the UDP port of the same number, which keeps the tests in other processes away from its own. */
const claims: Socket[] = [];
afterAll(() => claims.forEach((claim) => claim.close()));

/** A TCP port on loopback that is free, and that no other test gets until this file's have ended. */
export async function freePort(): Promise<number> {
  for (let port = FIRST; port < LAST; port++) {
    const claim = createSocket('udp4');
    try {
      await once(claim.bind(port, '127.0.0.1'), 'listening');
      const probe = createServer().listen(port, '127.0.0.1');
      await once(probe, 'listening');
      await once(probe.close(), 'close');
      claims.push(claim);
      return port;
    } catch (error) {
      claim.close();
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
  throw new Error(`No port from ${FIRST} to ${LAST} is free.`);
}
