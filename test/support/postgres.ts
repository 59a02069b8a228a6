// Debian's PostgreSQL, on loopback and in a folder of its own.
import { execFileSync, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { chownSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir, userInfo } from 'node:os';
import path from 'node:path';
import pg from 'pg';
import { eventually } from './eventually';
import { freePort } from './ports';

const VERSIONS = '/usr/lib/postgresql';

/** A running server. */
export interface Postgres {
  /** What makes a client connect to it. */
  variables: Record<string, string | number>;
  /** A connection of the test's own. */
  client: pg.Client;
  stop(): Promise<void>;
}

/** The server refuses to run as root. */
function owner(): { uid: number; gid: number } {
  const id = (option: string): number => Number(execFileSync('id', [option, 'postgres']));
  const { uid, gid } = userInfo();
  return uid === 0 ? { uid: id('-u'), gid: id('-g') } : { uid, gid };
}

/** Resolves once a new, empty server takes connections. */
export async function startPostgres(): Promise<Postgres> {
  const programs = path.join(VERSIONS, String(Math.max(...readdirSync(VERSIONS).map(Number))), 'bin');
  const [cwd, { uid, gid }] = [mkdtempSync(path.join(tmpdir(), 'fulmen-postgres-')), owner()];
  const [host, port, user, password] = [
    '127.0.0.1',
    await freePort(),
    'postgres',
    randomBytes(16).toString('hex'),
  ];
  chownSync(cwd, uid, gid);
  writeFileSync(path.join(cwd, 'password'), password);
  const options = { cwd, uid, gid };
  const setup = [
    '-D',
    'data',
    '-U',
    user,
    '--pwfile=password',
    '--auth=scram-sha-256',
    '--no-sync',
    '--no-locale',
  ];
  execFileSync(path.join(programs, 'initdb'), setup, options);
  const settings = ['-D', 'data', '-h', host, '-p', `${port}`, '-k', '', '-F'];
  const server = spawn(path.join(programs, 'postgres'), settings, { ...options, stdio: 'ignore' });
  const ended = once(server, 'exit');

  let client!: pg.Client;
  await eventually('PostgreSQL is ready', async () => {
    await (client = new pg.Client({ host, port, user, password, database: user })).connect();
    return true;
  });
  return {
    variables: { PGHOST: host, PGPORT: port, PGUSER: user, PGPASSWORD: password, PGDATABASE: user },
    client,
    async stop() {
      await client.end();
      server.kill('SIGINT');
      await ended;
      rmSync(cwd, { recursive: true });
    },
  };
}
