// Finds and runs the outside programs that setup needs.
import { spawn, spawnSync } from 'node:child_process';

/** A program and its leading arguments. */
export type Command = readonly [program: string, ...args: string[]];

/** A program ended with a failure. `output` is the end of what it wrote to its standard error. */
export class ProgramError extends Error {
  override name = 'ProgramError';

  constructor(
    message: string,
    readonly output: string,
  ) {
    super(message);
  }
}

/** A program that is installed, and the first line of what it says its version is. */
export interface Program {
  command: Command;
  version: string;
}

function firstInstalled(...candidates: Command[]): Program | undefined {
  for (const command of candidates) {
    const [program, ...args] = command;
    const result = spawnSync(program, [...args, '--version'], { encoding: 'utf8', env: process.env });
    if (result.status === 0) return { command, version: result.stdout.split('\n')[0] };
  }
  return undefined;
}

/** Any pip will do: it only downloads. */
export function findPip(): Program | undefined {
  return firstInstalled(['python3', '-m', 'pip'], ['pip3'], ['pip'], ['python', '-m', 'pip']);
}

/** What compiling an addon takes, by the name that a message calls it. */
export function findBuildTools(): Record<string, Program | undefined> {
  return {
    'a C++20 compiler': firstInstalled(['g++'], ['clang++']),
    CMake: firstInstalled(['cmake']),
    'ninja or make': firstInstalled(['ninja'], ['make']),
  };
}

const keptOutput = 8192;

/** Runs a program with its output shown. `signal` ends it, and the promise settles once it has gone. */
export function run(
  [program, ...args]: Command,
  { signal, env }: { signal?: AbortSignal; env?: NodeJS.ProcessEnv } = {},
): Promise<void> {
  return new Promise((resolve, reject) => {
    const child = spawn(program, args, {
      signal,
      env: { ...process.env, ...env },
      stdio: ['inherit', 'inherit', 'pipe'],
    });
    let output = '';
    child.stderr.on('data', (chunk: Buffer) => {
      process.stderr.write(chunk);
      output = (output + chunk.toString()).slice(-keptOutput);
    });
    child.on('error', (error) => {
      if (child.pid === undefined) reject(error);
    });
    child.on('close', (status, killedBy) => {
      if (status === 0) resolve();
      else reject(new ProgramError(`${program} ended with ${killedBy ?? `status ${status}`}`, output));
    });
  });
}
