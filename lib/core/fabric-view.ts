// A Fabric as the module that it has set up sees it. The class itself, which has more, lives in `fabric/`.
import type { Device, Tensor } from '../tensor';
import type { Logger } from './logger';
import type { BackwardOptions, Collectives } from './trainer-view';
import type { Awaitable } from './types';

/** What a LightningModule's `fabric` is. */
export interface FabricView {
  /** This rank's device. */
  readonly device: Device;
  /** This process's number in the whole job. */
  readonly globalRank: number;
  /** This process's number on its machine. */
  readonly localRank: number;
  /** This machine's number in the job. */
  readonly nodeRank: number;
  /** The number of processes in the job. */
  readonly worldSize: number;
  /** Whether this is rank 0, the process that writes logs and checkpoints. */
  readonly isGlobalZero: boolean;
  /** The first of `loggers`. */
  readonly logger: Logger | undefined;
  /** All loggers. Only rank 0 calls them. */
  readonly loggers: readonly Logger[];
  /** Communication with the other ranks. */
  readonly strategy: Collectives;
  /** Runs the backward pass from `loss`, with the precision's scaling and the strategy's averaging. */
  backward(loss: Tensor, options?: BackwardOptions): void;
  /** Calls the method `hookName` of every callback that has one. */
  call(hookName: string, ...args: unknown[]): Awaitable<void>;
  /** Sends one value to the loggers. */
  log(name: string, value: number | Tensor, step?: number): void;
  /** Sends the values of one step to the loggers. */
  logDict(metrics: Readonly<Record<string, number | Tensor>>, step?: number): void;
  /** Prints on the first process of each machine. */
  print(...values: unknown[]): void;
}
