// The ranks that this process starts on its own machine.
import { spawn, type ChildProcess } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../common/errors';
import { RankError } from '../../distributed';

/** Holds the id of the process that started this one as a rank. */
const LAUNCHER = 'FULMEN_LAUNCHER';

/** The descriptor on which a spawned rank writes why it failed. */
export const REPORT_DESCRIPTOR = 3;

/** How each further rank is started. */
export interface Command {
  /** The arguments of `node`. */
  args: readonly string[];
  /** What it reads from its standard input. */
  input?: Uint8Array;
}

/** Whether this process is a rank that Fulmen started. */
export function wasLaunched(): boolean {
  return process.env[LAUNCHER] !== undefined;
}

/** Whether this process is such a rank, and what started it has gone. */
export function isOrphan(): boolean {
  return wasLaunched() && process.env[LAUNCHER] !== String(process.ppid);
}

/** The other ranks of this machine. They share this process's output. */
export class Children {
  /** The first of them to end, however it did. */
  firstExit: RankError | undefined;
  /** Resolves once all have ended, to the first that failed. */
  readonly ended: Promise<RankError | undefined>;
  readonly #processes: ChildProcess[] = [];

  /** Starts local ranks 1 to `count - 1`. This process is the job's rank `firstRank`. */
  constructor({ args, input }: Command, count: number, firstRank: number, variables: Record<string, string>) {
    let firstFailure: RankError | undefined;
    const exits = Array.from({ length: count - 1 }, async (_, index) => {
      const localRank = index + 1;
      // Under jest, `process.env` is a copy that children do not inherit.
      const env = {
        ...process.env,
        ...variables,
        LOCAL_RANK: String(localRank),
        [LAUNCHER]: String(process.pid),
      };
      const child = spawn(process.execPath, args, {
        env,
        stdio: input ? ['pipe', 'inherit', 'inherit', 'pipe'] : ['ignore', 'inherit', 'inherit'],
      });
      this.#processes.push(child);
      // A child that dies before it has read everything is reported by its exit.
      child.stdin?.on('error', () => undefined).end(input);
      const exit = new RankError(firstRank + localRank, await accountOf(child));
      this.firstExit ??= exit;
      if (child.exitCode !== 0) firstFailure ??= exit;
    });
    this.ended = Promise.all(exits).then(() => firstFailure);
  }

  /** Their process ids. */
  get ids(): number[] {
    return this.#processes.flatMap(({ pid }) => pid ?? []);
  }

  /** Ends them all at once. */
  kill(): void {
    for (const child of this.#processes) child.kill('SIGKILL');
  }

  /** Gives them `patience` milliseconds to end by themselves, and resolves once none is left. */
  async finish(patience: number): Promise<void> {
    await Promise.race([this.ended, sleep(patience, undefined, { ref: false })]);
    this.kill();
    await this.ended;
  }
}

/** How `child` ended, as the rest of a sentence that starts with its rank. */
function accountOf(child: ChildProcess): Promise<string> {
  let report = '';
  const reports = child.stdio?.[REPORT_DESCRIPTOR];
  reports?.on('data', (chunk) => (report += String(chunk))).on('error', () => undefined);
  return new Promise((resolve) => {
    child.on('error', (error) => resolve(`could not be started: ${messageOf(error)}`));
    child.on('close', (code, signal) =>
      resolve(report || (signal ? `was killed by ${signal}.` : `exited with code ${code}.`)),
    );
  });
}
