// One life of a job's processes, as the service sees it. They form a process group of their own, so that they
// can be ended together, and a Ctrl-C at the terminal reaches only the service.
import path from 'node:path';
import { createInterface } from 'node:readline';
import { warn } from '../../common/warn';
import { decodeError, NodeProcess } from '../../process';
import { joinLocation } from '../../storage';
import { openOutput } from './folder';
import type { JobSettings } from './options';
import { OUTPUT_FILE, STOP, type Message, type Report } from './protocol';
import { JobError, type JobEvent, type JobResult } from './types';

const MAIN = path.join(__dirname, 'main.js');

/** How much of the error output explains a crash, in characters. V8's report of a full heap fits. */
const TAIL_LENGTH = 4000;

/** How long a process that has left the group may hold the job's output open, in milliseconds. */
const OUTPUT_PATIENCE = 5000;

/** What an attempt needs. */
export interface AttemptOptions extends Pick<JobSettings, 'env' | 'output'> {
  folder: string;
  /** The packed run. */
  input: Uint8Array;
  resumeFrom: string | undefined;
  /** Called once the main process has rebuilt the run. */
  onStarted: () => void;
  onEvent: (event: JobEvent) => void;
}

/** A job's main process, and all that it starts. */
export class Attempt {
  /** Resolves once none of the processes is left. */
  readonly ending: Promise<Omit<JobResult, 'restarts'> | JobError>;
  readonly #main: NodeProcess;
  readonly #outputFile: string;
  #lastWord: Extract<Report, { type: 'result' | 'failure' }> | undefined;
  #tail = '';
  #deadline: NodeJS.Timeout | undefined;
  #killedAfter: number | undefined;

  constructor({ folder, input, resumeFrom, env, output, onStarted, onEvent }: AttemptOptions) {
    this.#outputFile = joinLocation(folder, OUTPUT_FILE);
    this.#main = new NodeProcess(
      { args: [MAIN, folder, resumeFrom ?? []].flat(), input },
      { env, detached: true, stdio: ['pipe', 'pipe', 'pipe', 'ipc', 'pipe'] },
    );
    this.#main.child.on('message', (message: Partial<Message> | null) => {
      const report = message?.fulmen;
      if (!report) return;
      if (report.type === 'warning') warn(report.message);
      else if (report.type === 'started') onStarted();
      else if (report.type === 'result' || report.type === 'failure') this.#lastWord ??= report;
      else onEvent(report);
    });
    if (output) this.#forward(output);
    this.ending = this.#watch();
  }

  /** The id of the main process, while it runs. */
  get pid(): number | undefined {
    return this.#main.pid;
  }

  /** Asks training to stop, and kills the processes if they have not ended in `patience` milliseconds. */
  stop(patience: number): void {
    if (this.pid === undefined) return;
    this.#main.child.send(STOP, () => undefined);
    if (patience === Infinity) return;
    this.#deadline ??= setTimeout(() => {
      this.#killedAfter = patience;
      this.#main.kill();
    }, patience);
  }

  #forward(output: NonNullable<AttemptOptions['output']>): void {
    // Whole lines, so that they do not cut into those of the service or of another job.
    const write: Exclude<typeof output, string> =
      output === 'inherit' ? (line, stream) => process[stream].write(`${line}\n`) : output;
    for (const stream of ['stdout', 'stderr'] as const) {
      const input = this.#main.child[stream];
      if (input) createInterface({ input, crlfDelay: Infinity }).on('line', (line) => write(line, stream));
    }
  }

  async #watch(): Attempt['ending'] {
    const { child, ended } = this.#main;
    const { output, written } = openOutput(this.#outputFile);
    for (const stream of [child.stdout, child.stderr]) stream?.on('data', (chunk) => output.write(chunk));
    child.stderr?.on('data', (chunk) => (this.#tail = (this.#tail + String(chunk)).slice(-TAIL_LENGTH)));
    // Every rank shares the output, which closes with the last.
    child.on('exit', () => {
      clearTimeout(this.#deadline);
      this.#deadline = setTimeout(() => child.stdio.forEach((end) => end?.destroy()), OUTPUT_PATIENCE);
    });
    const account = await ended;
    clearTimeout(this.#deadline);
    output.end();
    await written;
    return this.#outcome(account);
  }

  /** `account` is how the main process ended, which matters only if it did not report. */
  #outcome(account: string): Awaited<Attempt['ending']> {
    if (this.#lastWord?.type === 'result') return this.#lastWord.result;
    if (this.#lastWord) {
      const cause = decodeError(this.#lastWord.error);
      return new JobError(`Trainer.start: the job failed with ${cause.name}: ${cause.message}`, { cause });
    }
    const signal = this.#main.child.signalCode ?? undefined;
    if (this.#killedAfter !== undefined)
      account = `did not stop within ${this.#killedAfter} ms, and was killed. Raise stopTimeoutMs if it needs longer.`;
    else if (signal === 'SIGKILL')
      account = 'was killed by SIGKILL, which is what Linux sends when memory runs out.';
    const lastOutput = this.#tail.trim() && ` It ends with:\n${this.#tail.trim()}`;
    const message = `Trainer.start: the job ${account} Its output is in '${this.#outputFile}'.`;
    return Object.assign(new JobError(message + lastOutput), { signal });
  }
}
