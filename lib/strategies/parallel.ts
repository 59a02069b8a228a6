// The ranks of a job with several processes, from the Trainer's options and the cluster environment.
import type { Device } from '../tensor';
import { Strategy, type StrategyOptions } from './strategy';

/** Base class of the strategies that run one process for each device. */
export abstract class ParallelStrategy<
  Options extends StrategyOptions = StrategyOptions,
> extends Strategy<Options> {
  /** The number of processes on each machine. */
  get numProcesses(): number {
    return this.parallelDevices.length;
  }

  /** An outside launcher may start more ranks than `devices` lists: they share the devices in turn. */
  override get rootDevice(): Device {
    return this.parallelDevices[this.localRank % this.parallelDevices.length];
  }

  override get worldSize(): number {
    return this.clusterEnvironment.worldSize() ?? this.numNodes * this.numProcesses;
  }

  override get globalRank(): number {
    return this.clusterEnvironment.globalRank() ?? this.nodeRank * this.numProcesses + this.localRank;
  }

  override get localRank(): number {
    return this.clusterEnvironment.localRank();
  }

  override get nodeRank(): number {
    return this.clusterEnvironment.nodeRank();
  }
}
