// One life of a job's processes, as the service sees it. They form a process group of their own, so that they
// can be ended together, and a Ctrl-C at the terminal reaches only the service.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import path from 'node:path';
import { messageOf } from '../../common/errors';
import { warn } from '../../common/warn';
import { nodeOptions } from '../../strategies/processes/launchers';
import { OUTPUT_FILE, STOP, type Envelope, type Report } from './protocol';
import { JobError, type JobEvent, type JobResult } from './types';

const MAIN = path.join(__dirname, 'main.js');

/** How much of the error output explains a crash, in characters. V8's report of a full heap fits. */
const TAIL_LENGTH = 4000;

/** How long a process that has left the group may hold the job's output open, in milliseconds. */
const OUTPUT_PATIENCE = 5000;

/** What an attempt needs. */
export interface AttemptOptions {
  folder: string;
  order: Uint8Array;
  resumeFrom: string | undefined;
  onEvent: (event: JobEvent) => void;
}

/** A job's main process, and all that it starts. */
export class Attempt {
  /** Resolves once none of the processes is left. */
  readonly ending: Promise<Omit<JobResult, 'restarts'> | JobError>;
  readonly #child: ChildProcess;
  readonly #outputFile: string;
  #lastWord: Extract<Report, { type: 'result' | 'failure' }> | undefined;
  #tail = '';
  #deadline: NodeJS.Timeout | undefined;
  #killedAfter: number | undefined;

  constructor({ folder, order, resumeFrom, onEvent }: AttemptOptions) {
    this.#outputFile = path.join(folder, OUTPUT_FILE);
    this.#child = spawn(process.execPath, [...nodeOptions(), MAIN, folder, resumeFrom ?? []].flat(), {
      // Under jest, `process.env` is a copy that children do not inherit.
      env: process.env,
      detached: true,
      serialization: 'advanced',
      stdio: ['pipe', 'pipe', 'pipe', 'ipc', 'pipe'],
    });
    this.#child.on('message', (message: Partial<Envelope> | null) => {
      const report = message?.fulmen;
      if (!report) return;
      if (report.type === 'warning') warn(report.message);
      else if (report.type === 'result' || report.type === 'failure') this.#lastWord ??= report;
      else onEvent(report);
    });
    // A process that dies with something unread is reported by its exit.
    for (const stream of this.#child.stdio ?? []) stream?.on('error', () => undefined);
    this.#child.stdin?.end(order);
    this.ending = this.#watch();
  }

  /** The id of the main process, while it runs. */
  get pid(): number | undefined {
    const { pid, exitCode, signalCode } = this.#child;
    return exitCode === null && signalCode === null ? pid : undefined;
  }

  /** Asks training to stop, and kills the processes if they have not ended in `patience` milliseconds. */
  stop(patience: number): void {
    if (this.pid === undefined) return;
    this.#child.send(STOP, () => undefined);
    if (patience === Infinity) return;
    this.#deadline ??= setTimeout(() => {
      this.#killedAfter = patience;
      this.#child.kill('SIGKILL');
    }, patience);
  }

  async #watch(): Attempt['ending'] {
    const child = this.#child;
    const output = createWriteStream(this.#outputFile, { flags: 'a' });
    output.on('error', (error) => warn(`Trainer.start: the job's output is being lost: ${error.message}`));
    const written = new Promise<void>((resolve) => output.on('close', resolve));
    for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => output.write(chunk));
    child.stderr?.on('data', (chunk) => (this.#tail = (this.#tail + String(chunk)).slice(-TAIL_LENGTH)));
    child.on('exit', () => this.#sweep());
    try {
      await once(child, 'close');
      return this.#outcome();
    } catch (cause) {
      return new JobError(`Trainer.start: the job could not be started: ${messageOf(cause)}`, { cause });
    } finally {
      clearTimeout(this.#deadline);
      output.end();
      await written;
    }
  }

  /** Ends what the main process has left behind. Every rank shares its output, which closes with the last. */
  #sweep(): void {
    try {
      process.kill(-this.#child.pid!, 'SIGKILL');
    } catch {
      // The group is empty.
    }
    clearTimeout(this.#deadline);
    this.#deadline = setTimeout(() => this.#child.stdio.forEach((end) => end?.destroy()), OUTPUT_PATIENCE);
  }

  #outcome(): Awaited<Attempt['ending']> {
    if (this.#lastWord?.type === 'result') return this.#lastWord.result;
    if (this.#lastWord) {
      const { thrown } = this.#lastWord;
      const cause = Object.assign(new Error(thrown.message), thrown);
      return new JobError(`Trainer.start: the job failed with ${cause.name}: ${cause.message}`, { cause });
    }
    const lastOutput = this.#tail.trim() && ` It ends with:\n${this.#tail.trim()}`;
    const message = `Trainer.start: the job ${this.#account()} Its output is in '${this.#outputFile}'.`;
    return Object.assign(new JobError(message + lastOutput), { signal: this.#child.signalCode ?? undefined });
  }

  /** How a process that did not report ended, as the rest of a sentence. */
  #account(): string {
    const { exitCode, signalCode } = this.#child;
    if (this.#killedAfter !== undefined)
      return `did not stop within ${this.#killedAfter} ms, and was killed. Raise stopTimeoutMs if it needs longer.`;
    if (signalCode === 'SIGKILL')
      return 'was killed by SIGKILL, which is what Linux sends when memory runs out.';
    return signalCode ? `was killed by ${signalCode}.` : `exited with code ${exitCode}.`;
  }
}
