// Runs a function in a Node process or worker thread of its own, for what jest's own process cannot show.
import { execFileSync } from 'node:child_process';
import { Worker } from 'node:worker_threads';
import type * as fulmen from 'fulmen';

/** It travels as source text, so it can use only its argument and globals. */
export type Program<T> = (library: typeof fulmen) => T | Promise<T>;

const call = (program: Program<unknown>) =>
  `Promise.resolve((${String(program)})(require(${JSON.stringify(require.resolve('fulmen'))})))`;

/** The JSON result of `program` in a new process. */
export function inProcess<T>(program: Program<T>, ...nodeOptions: string[]): T {
  const source = `${call(program)}.then((result) => console.log(JSON.stringify(result)))`;
  return JSON.parse(
    execFileSync(process.execPath, [...nodeOptions, '-e', source], { encoding: 'utf8', env: process.env }),
  ) as T;
}

/** A worker that runs `program` and posts its result. The program can post earlier, with the global `post`. */
export function inWorker(program: Program<unknown>): Worker {
  const post = "globalThis.post = (value) => require('node:worker_threads').parentPort.postMessage(value)";
  return new Worker(`${post}; ${call(program)}.then(post)`, { eval: true });
}
