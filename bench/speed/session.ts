// Runs one workload in several peers at once, which take turns a round at a time so that all meet the same noise.
//
// A peer talks on descriptor 3. It writes `started` after its first step, and `<loss> <seconds>` after each round,
// which the number of full garbage collections may follow. Then it waits for a byte before it goes on.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { availableParallelism, tmpdir } from 'node:os';
import path from 'node:path';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import type { Peer } from './peers';
import { simulatedGpu } from './simulated-gpu';
import type { Plan, Workload } from './workloads';

/** What one peer showed on one workload. */
export interface Measurement {
  peer: string;
  /** From the start of the process to the end of its first step. */
  startSeconds: number;
  /** From the start of the process to the end of the untimed round, less what its steps take once they are warm. */
  warmUpSeconds: number;
  /** For each timed round, the mean time of a step. */
  stepSeconds: number[];
  /** Over all timed rounds, the mean processor time of a step on all of the first rank's threads. */
  cpuSeconds: number;
  /** Likewise the full garbage collections in a step, or NaN where they are not counted. */
  collections: number;
  /** The last step's loss. */
  loss: number;
  /** The peak resident memory of the first rank. */
  peakBytes: number;
}

class Runner {
  readonly #child: ChildProcess;
  readonly #channel: Duplex;
  readonly #lines: AsyncIterator<string, undefined>;
  readonly #closed: Promise<unknown>;
  readonly #folder = mkdtempSync(path.join(tmpdir(), 'fulmen-bench-'));
  #stderr = '';

  constructor(
    readonly name: string,
    [program, ...args]: string[],
    variables: Record<string, string>,
  ) {
    this.#child = spawn(program, args, {
      cwd: this.#folder,
      env: { ...process.env, ...variables },
      stdio: ['ignore', 'ignore', 'pipe', 'pipe'],
    });
    this.#child.stderr!.on('data', (chunk) => (this.#stderr += String(chunk)));
    this.#closed = once(this.#child, 'close').catch((error) => (this.#stderr += String(error)));
    this.#channel = this.#child.stdio[3] as Duplex;
    // The channel of a peer that has died fails to be read or written. `hear` reports the death.
    this.#channel.on('error', () => undefined);
    this.#lines = createInterface(this.#channel)[Symbol.asyncIterator]();
  }

  get peakBytes(): number {
    return 1024 * Number(/VmHWM:\s+(\d+)/.exec(this.#status('status'))?.[1]);
  }

  /** The kernel counts in hundredths of a second. */
  get cpuSeconds(): number {
    const fields = this.#status('stat').split(' ').slice(2);
    return (Number(fields[11]) + Number(fields[12])) / 100;
  }

  /** A peer that has ended has no files, and `hear` reports that. */
  #status(file: 'stat' | 'status'): string {
    const { pid, exitCode, signalCode } = this.#child;
    return exitCode === null && signalCode === null ? readFileSync(`/proc/${pid}/${file}`, 'utf8') : '';
  }

  async hear(): Promise<string> {
    const { value } = await this.#lines.next().catch(() => ({ value: undefined }));
    if (value !== undefined) return value;
    await this.#closed;
    throw new Error(`${this.name} ended early:\n${this.#stderr.slice(-2000)}`);
  }

  async round(): Promise<number[]> {
    this.#channel.write('.');
    return (await this.hear()).split(' ').map(Number);
  }

  /** With its channel closed, a peer runs to its end without waiting. */
  async end(): Promise<void> {
    this.#channel.end();
    await this.#closed;
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

/** A process that keeps one core busy for as long as this one lives. */
const spin = (): ChildProcess =>
  spawn(process.execPath, ['--eval', `while (process.ppid === ${process.pid});`], { stdio: 'ignore' });

function planOf(workload: Workload, { tuned, compiled }: Peer, rounds: number): Plan {
  const { batchSize, steps, ranks, surplus } = workload;
  return { ...workload, rounds, samples: rounds * steps * batchSize * ranks * surplus, tuned, compiled };
}

/** Measures `rounds` rounds, after one to warm up. A compiling peer that cannot run here is left out, with a note. */
export async function measure(runs: [Workload, Peer][], rounds: number): Promise<Measurement[]> {
  const runners: Runner[] = [];
  const rivals = runs[0][0].busy ? Array.from({ length: availableParallelism() }, spin) : [];
  try {
    return await takeTurns(runs, rounds, runners);
  } finally {
    for (const rival of rivals) rival.kill();
    await Promise.all(runners.map((runner) => runner.end()));
  }
}

/** Starts each peer `rounds` times, alone and in turns, after once to fill the page cache. Gives the seconds by peer. */
export async function measureStarts(
  workload: Workload,
  peers: Peer[],
  rounds: number,
): Promise<Map<string, number[]>> {
  const seconds = new Map(peers.map(({ name }): [string, number[]] => [name, []]));
  for (let round = 0; round <= rounds; round++) {
    for (const peer of peers) {
      const [{ startSeconds }] = await measure([[workload, peer]], 0);
      if (round > 0) seconds.get(peer.name)!.push(startSeconds);
    }
  }
  return seconds;
}

/** Adds each runner that it starts to `runners`, which are the caller's to end. */
async function takeTurns(
  runs: [Workload, Peer][],
  rounds: number,
  runners: Runner[],
): Promise<Measurement[]> {
  const active: { runner: Runner; steps: number; result: Measurement }[] = [];
  for (const [workload, peer] of runs) {
    const command = await peer.command(planOf(workload, peer, rounds + 1));
    const threads = peer.threads ?? Math.max(1, Math.floor(availableParallelism() / workload.ranks));
    const gpu = workload.simulated ? await simulatedGpu() : {};
    const launched = performance.now();
    const runner = new Runner(peer.name, command, { ...gpu, OMP_NUM_THREADS: `${threads}` });
    runners.push(runner);
    try {
      await runner.hear();
    } catch (error) {
      if (!peer.compiled || peer.name.startsWith('fulmen')) throw error;
      console.error(`torch.compile does not run here, so ${peer.name} is left out.`);
      continue;
    }
    const startSeconds = (performance.now() - launched) / 1000;
    await runner.hear();
    const result = {
      peer: peer.name,
      startSeconds,
      warmUpSeconds: (performance.now() - launched) / 1000,
      stepSeconds: [],
      cpuSeconds: 0,
      collections: 0,
      loss: NaN,
      peakBytes: 0,
    };
    active.push({ runner, steps: workload.steps, result });
  }
  for (let round = 0; round < rounds; round++) {
    for (const { runner, steps, result } of round % 2 === 0 ? active : active.toReversed()) {
      const cpuBefore = runner.cpuSeconds;
      const [loss, seconds, collections = NaN] = await runner.round();
      result.cpuSeconds += (runner.cpuSeconds - cpuBefore) / steps / rounds;
      result.collections += collections / steps / rounds;
      result.warmUpSeconds -= seconds / rounds;
      result.stepSeconds.push(seconds / steps);
      Object.assign(result, { loss, peakBytes: runner.peakBytes });
    }
  }
  return active.map(({ result }) => result);
}
