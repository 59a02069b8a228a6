// Builds the service in `project`, deploys the output alone, and asks it to train and predict.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';

type Variables = Record<string, string | undefined>;

/** What the service answers, and how often its entry file ran. */
export interface Outcome {
  answer: { y?: number; name?: string; sharesClasses?: boolean; error?: string };
  starts: number;
}

/** Copies the project `from` into `folder`, runs `node <args>` there, and deletes the sources. */
export async function build(
  from: string,
  folder: string,
  args: string[],
  variables: Variables = {},
): Promise<void> {
  cpSync(from, folder, { recursive: true });
  try {
    const env = { ...process.env, NEXT_TELEMETRY_DISABLED: '1', ...variables };
    const { stderr } = await promisify(execFile)(process.execPath, args, { cwd: folder, env });
    process.stderr.write(stderr);
  } finally {
    for (const sources of ['src', 'app']) rmSync(path.join(folder, sources), { recursive: true });
  }
}

/** Runs the server `main` on loopback for one request. `scratch` is a new folder for what it writes. */
export async function ask(
  main: string,
  port: number,
  scratch: string,
  variables: Variables = {},
): Promise<Outcome> {
  const starts = path.join(scratch, 'starts');
  mkdirSync(scratch);
  writeFileSync(starts, '');
  const server = spawn(process.execPath, [main], {
    cwd: scratch,
    env: {
      ...process.env,
      HOSTNAME: '127.0.0.1',
      PORT: `${port}`,
      STARTS: starts,
      TMPDIR: scratch,
      ...variables,
    },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(server, 'close');
  try {
    await new Promise((resolve, reject) => {
      server.stdout.on('data', (chunk) => String(chunk).includes('Ready') && resolve(undefined));
      void ended.then(() => reject(new Error(`${main} ended before it listened.`)));
    });
    const response = await fetch(`http://127.0.0.1:${port}/api/run`, { method: 'POST' });
    return { answer: (await response.json()) as Outcome['answer'], starts: readFileSync(starts).length };
  } finally {
    server.kill('SIGKILL');
    await ended;
  }
}
