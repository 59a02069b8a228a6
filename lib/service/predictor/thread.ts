// The caller's end of the model's thread.
import path from 'node:path';
import { Worker } from 'node:worker_threads';
import { messageOf } from '../../common/errors';
import { closedError, fromFailure, PredictorError } from './errors';
import type { ThreadSettings } from './options';
import type { Reply, Request } from './protocol';

interface Question {
  call: string;
  resolve(value: unknown): void;
  reject(error: Error): void;
}

/** One thread. It keeps the process alive only while it owes an answer. */
export class Thread {
  readonly #worker: Worker;
  readonly #questions = new Map<number, Question>();
  #nextId = 0;
  #death: ((call: string) => PredictorError) | undefined;

  constructor(settings: ThreadSettings) {
    const entry = path.join(__dirname, 'worker-main.js');
    this.#worker = new Worker(entry, { workerData: settings, env: { ...process.env } });
    this.#worker.on('message', (reply: Reply) => this.#receive(reply));
    this.#worker.on('error', (cause) => this.#crash(`failed: ${messageOf(cause)}`, { cause }));
    this.#worker.on('exit', (code) => this.#crash(`exited with code ${code}.`));
  }

  get isAlive(): boolean {
    return !this.#death;
  }

  /** Sends `request`, giving away the memory in `transfer`. `call` opens any error. */
  ask<Answer>(call: string, request: Request, transfer: ArrayBuffer[] = []): Promise<Answer> {
    return new Promise((resolve, reject) => {
      if (this.#death) throw this.#death(call);
      const id = this.#nextId++;
      this.#worker.postMessage({ id, request }, transfer);
      if (this.#questions.set(id, { call, resolve, reject }).size === 1) this.#worker.ref();
    });
  }

  /** Ends the thread, and rejects what it still owes. */
  async end(): Promise<void> {
    this.#die(closedError);
    await this.#worker.terminate();
  }

  #receive({ id, value, failure }: Reply): void {
    const question = this.#questions.get(id);
    if (!question) return;
    this.#questions.delete(id);
    if (this.#questions.size === 0) this.#worker.unref();
    if (failure) question.reject(fromFailure(question.call, failure));
    else question.resolve(value);
  }

  #crash(how: string, options?: ErrorOptions): void {
    this.#die((call) => new PredictorError('crashed', `${call}: the model's thread ${how}`, options));
  }

  #die(error: (call: string) => PredictorError): void {
    this.#death ??= error;
    for (const question of this.#questions.values()) question.reject(this.#death(question.call));
    this.#questions.clear();
  }
}
