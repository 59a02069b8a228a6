// Starts another Node process, and tells how it ended.
import { spawn, type ChildProcess, type SpawnOptions } from 'node:child_process';
import { messageOf } from '../common/errors';
import { killGroup, killTree } from './kill-tree';

/** Node's options that say what to run, or that open a port. The first kind takes the next argument too. */
const WITH_VALUE = /^(-e|-p|-pe|--eval|--print|--input-type|--inspect-port)$/;
const NOT_INHERITED = /^(-i$|--interactive|--eval|--print|--input-type|--inspect|--test|--watch)/;

/** What a Node process runs. */
export interface Command {
  /** Its script, and the script's arguments. */
  args: readonly string[];
  /** What it reads from its standard input. */
  input?: Uint8Array;
}

/** How a {@link NodeProcess} is started. `env` adds to this process's variables. */
export type NodeProcessOptions = Pick<SpawnOptions, 'env' | 'stdio' | 'detached'>;

/** A child that runs this `node` with this process's options, so that it can load what this process can. */
export class NodeProcess {
  /** For its streams and messages. */
  readonly child: ChildProcess;
  /** Resolves once it has ended and its streams have closed, to how it ended: "exited with code 1." */
  readonly ended: Promise<string>;

  constructor({ args, input }: Command, { env, ...options }: NodeProcessOptions) {
    const inherited = process.execArgv.filter(
      (option, i, all) =>
        !WITH_VALUE.test(option) && !WITH_VALUE.test(all[i - 1] ?? '') && !NOT_INHERITED.test(option),
    );
    const child = (this.child = spawn(process.execPath, [...inherited, ...args], {
      ...options,
      env: { ...process.env, ...env },
      serialization: 'advanced',
    }));
    // A child that dies with something unread is reported by its exit.
    for (const stream of child.stdio ?? []) stream?.on('error', () => undefined);
    child.stdin?.end(input);
    if (options.detached) child.on('exit', () => killGroup(child.pid!));
    this.ended = new Promise((resolve) => {
      child.on('error', (error) => resolve(`could not be started: ${messageOf(error)}`));
      child.on('close', (code, signal) =>
        resolve(signal ? `was killed by ${signal}.` : `exited with code ${code}.`),
      );
    });
  }

  /** Its id, while it runs. */
  get pid(): number | undefined {
    const { pid, exitCode, signalCode } = this.child;
    return exitCode === null && signalCode === null ? pid : undefined;
  }

  /** Ends it at once, with all that it started. */
  kill(): void {
    if (this.pid !== undefined) killTree(this.pid);
  }
}
