// Starts scripts as the ranks of a job, on loopback, and reads what they report.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { freePort } from './ports';

/** How a process ended, and all that it and its children printed. */
export interface Ending {
  code: number | null;
  stdout: string;
  stderr: string;
  /** When the last process that shared its output had gone, as `Date.now()`. */
  endedAt: number;
}

/** The command line that runs a TypeScript file. Its `args` start at `process.argv[3]`. */
export function nodeCommand(script: string, ...args: string[]): string[] {
  return [process.execPath, path.join(__dirname, 'run-script.cjs'), script, ...args];
}

const running = new Set<ChildProcess>();
afterAll(() => running.forEach((child) => child.kill('SIGKILL')));

/** Starts a command outside the repository, whose tsconfig would map 'fulmen' to the sources. */
export function start(
  [program, ...args]: readonly string[],
  variables: Record<string, string | number | undefined> = {},
): { child: ChildProcess; ending: Promise<Ending> } {
  const env = { ...process.env, ...variables } as NodeJS.ProcessEnv;
  const child = spawn(program, args, { cwd: tmpdir(), env, stdio: ['ignore', 'pipe', 'pipe'] });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const)
    child[name].on('data', (chunk) => (output[name] += String(chunk)));
  running.add(child);
  const ending = once(child, 'close').then(() => {
    running.delete(child);
    return { code: child.exitCode, ...output, endedAt: Date.now() };
  });
  return { child, ending };
}

/** Runs each command as one rank, told its place by `RANK` and `WORLD_SIZE`. */
export async function runRanks(commands: readonly (readonly string[])[]): Promise<Ending[]> {
  const job = { MASTER_ADDR: '127.0.0.1', MASTER_PORT: await freePort(), WORLD_SIZE: commands.length };
  return Promise.all(commands.map((command, rank) => start(command, { ...job, RANK: rank }).ending));
}

/** The lines of JSON that processes which all succeeded have printed. */
export function reportsOf<T>(...endings: Ending[]): T[] {
  return endings.flatMap(({ code, stdout, stderr }) => {
    if (code !== 0) throw new Error(`A rank ended with code ${code}:\n${stderr}`);
    return stdout.split('\n').flatMap((line) => (line.startsWith('{') ? [JSON.parse(line) as T] : []));
  });
}
