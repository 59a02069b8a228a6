// The ranks that this process starts on its own machine, and how such a rank answers to its starter.
import { existsSync, writeSync } from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread } from 'node:worker_threads';
import { messageOf } from '../../common/errors';
import { warn } from '../../common/warn';
import { RankError } from '../../distributed';
import { encodeError, NodeProcess, type Command } from '../../process';

/** Holds the id of the process that started this one as a rank. */
const LAUNCHER = 'FULMEN_LAUNCHER';

/** The descriptor on which a spawned rank writes what it threw. */
const REPORT_DESCRIPTOR = 3;

/** The command that runs this script again. A test runner, a REPL, a worker or `node -e` has none. */
function scriptCommand(): Command | undefined {
  const isTest = typeof Reflect.get(globalThis, 'describe') === 'function' || process.env.NODE_TEST_CONTEXT;
  // Jest runs Fulmen in another realm than Node's own modules, and other runners in a forked process.
  const isHosted = Object.getPrototypeOf(existsSync) !== Function.prototype || process.send !== undefined;
  const isInline = process.execArgv.some((option) => /^(-e|-p|-pe|--eval|--print)(=|$)/.test(option));
  if (!isMainThread || isTest || isHosted || isInline || !path.isAbsolute(process.argv[1] ?? ''))
    return undefined;
  return { args: process.argv.slice(1) };
}

/**
 * The command of the other ranks under a strategy that runs the script again: that script, or else what `spawn`
 * packs. A service must not be started a second time, so it spawns too. But a process that only listens, and
 * answers nobody, may be a script with a port for its metrics. It is run again if the user chose the strategy
 * (`isChosen`), or if its objects cannot travel.
 */
export async function rankCommand(spawn: () => Promise<Command>, isChosen: boolean): Promise<Command> {
  const script = scriptCommand();
  const resources = process.getActiveResourcesInfo();
  const isListening = resources.includes('TCPServerWrap');
  if (!script || (isListening && resources.includes('TCPSocketWrap') && !isChosen)) return spawn();
  if (!isListening || isChosen) return script;
  return spawn().catch((refusal: unknown) => {
    warn(`${messageOf(refusal)} So each further rank runs '${script.args[0]}' again, with its server.`);
    return script;
  });
}

/** Whether this process is a rank that Fulmen started. */
export function wasLaunched(): boolean {
  return process.env[LAUNCHER] !== undefined;
}

/** Whether this process is such a rank, and what started it has gone. */
export function isOrphan(): boolean {
  return wasLaunched() && process.env[LAUNCHER] !== String(process.ppid);
}

/** Ends a spawned rank. Its starter shows `error`, unless that has gone. */
export function exitWithError(error: unknown): never {
  try {
    if (isOrphan()) console.error(error);
    else writeSync(REPORT_DESCRIPTOR, encodeError(error).stack);
  } finally {
    process.exit(1);
  }
}

/** The other ranks of this machine. They share this process's output. */
export class Children {
  /** The first of them to end, however it did. */
  firstExit: RankError | undefined;
  /** Resolves once all have ended, to the first that failed. */
  readonly ended: Promise<RankError | undefined>;
  readonly #processes: NodeProcess[] = [];

  /** Starts local ranks 1 to `count - 1`. This process is the job's rank `firstRank`. */
  constructor(command: Command, count: number, firstRank: number, variables: Record<string, string>) {
    let firstFailure: RankError | undefined;
    const exits = Array.from({ length: count - 1 }, async (_, index) => {
      const localRank = index + 1;
      const rank = new NodeProcess(command, {
        env: { ...variables, LOCAL_RANK: String(localRank), [LAUNCHER]: String(process.pid) },
        stdio: command.input ? ['pipe', 'inherit', 'inherit', 'pipe'] : ['ignore', 'inherit', 'inherit'],
      });
      this.#processes.push(rank);
      let thrown = '';
      rank.child.stdio?.[REPORT_DESCRIPTOR]?.on('data', (chunk) => (thrown += String(chunk)));
      const account = await rank.ended;
      const exit = new RankError(firstRank + localRank, thrown ? `threw an error:\n${thrown}` : account);
      this.firstExit ??= exit;
      if (rank.child.exitCode !== 0) firstFailure ??= exit;
    });
    this.ended = Promise.all(exits).then(() => firstFailure);
  }

  /** The process ids of those that are running. */
  get ids(): number[] {
    return this.#processes.flatMap(({ pid }) => pid ?? []);
  }

  /** Ends them all at once. */
  kill(): void {
    for (const rank of this.#processes) rank.kill();
  }

  /** Gives them `patience` milliseconds to end by themselves, and resolves once none is left. */
  async finish(patience: number): Promise<void> {
    await Promise.race([this.ended, sleep(patience, undefined, { ref: false })]);
    this.kill();
    await this.ended;
  }
}
