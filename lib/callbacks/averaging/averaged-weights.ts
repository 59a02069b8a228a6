// A running average of a module's weights. It holds tensors under their state-dict keys, not a second module.
// While a module's parameters are sharded, each rank averages its own shards, which takes no communication.
import type { Module } from '../../nn';
import { defineTravel } from '../../serialization';
import { isPlaceholder } from '../../strategies/sharding/gathering';
import { shardedPlacementOf } from '../../strategies/sharding';
import type { ShardedWeights } from '../../strategies/sharding/sharded-weights';
import { kernels, mapTensors, noGrad, scope, Tensor, type Device } from '../../tensor';

/** Gives the new average of one tensor, of which `numAveraged` values are in `averaged` so far. */
export type AvgFn = (averaged: Tensor, current: Tensor, numAveraged: number) => Tensor;

/** Updates all of `averaged` in place. */
export type MultiAvgFn = (averaged: Tensor[], current: Tensor[], numAveraged: number) => void;

/** How an update moves the average. */
export interface Rule {
  /** The share of the new weights, unless there is a function. */
  share: number;
  avgFn?: AvgFn | null;
  multiAvgFn?: MultiAvgFn | null;
  /** Whether floating buffers are averaged. Those that are not, and all integers, are copied. */
  useBuffers: boolean;
}

interface Pair {
  stored: Tensor;
  live: Tensor;
  isBuffer: boolean;
}

/** The average. It takes no memory until its first update. */
export class AveragedWeights {
  /** How many sets of weights are in it. */
  count = 0;
  /** By state-dict key. Tied weights share one tensor. */
  private tensors: Record<string, Tensor> = {};
  /** While some of those are shards: whose they are, and the whole shape of each by its key. */
  private sharding: { module: Module; weights: ShardedWeights; shapes: Map<string, number[]> } | undefined;

  static {
    defineTravel(this, { staysBehind: ['sharding'] });
  }

  /** With no `device`, each tensor lives beside its weight. */
  constructor(private readonly device: Device | null) {}

  /** Adds the module's present weights. */
  update(module: Module, { share, avgFn, multiAvgFn, useBuffers }: Rule): void {
    this.withPairs(module, (pairs) => {
      const [averaged, current]: Tensor[][] = [[], []];
      for (const { stored, live, isBuffer } of pairs) {
        const isAveraged = this.count > 0 && (useBuffers || !isBuffer);
        if (isAveraged && (live.isFloatingPoint() || live.dtype.startsWith('complex'))) {
          averaged.push(stored);
          current.push(this.device ? live.to(this.device) : live);
        } else stored.copy_(live);
      }
      if (averaged.length === 0) return;
      if (multiAvgFn) multiAvgFn(averaged, current, this.count);
      else if (avgFn) averaged.forEach((old, i) => old.copy_(avgFn(old, current[i], this.count)));
      else kernels._foreachLerp_(averaged, current, share);
    });
    this.count++;
  }

  /** Exchanges the stored values with the module's, one tensor at a time. */
  swap(module: Module): void {
    this.withPairs(module, (pairs) => {
      for (const { stored, live } of pairs) {
        const spare = stored.clone();
        stored.copy_(live);
        live.copy_(spare);
        spare.dispose();
      }
    });
  }

  /** Gives the module the averaged parameters, and leaves its buffers. */
  transferParameters(module: Module): void {
    this.withPairs(module, (pairs) => {
      for (const { stored, live, isBuffer } of pairs) if (!isBuffer) live.copy_(stored);
    });
  }

  /** The whole tensors by their keys: on rank 0, or with `everywhere` on all. Every rank must call it. */
  stateDict(everywhere = false): Record<string, Tensor> {
    const wholes = new Map<Tensor, Tensor>();
    const wholeOf = ([key, stored]: [string, Tensor]): [string, Tensor] => {
      const shape = this.sharding?.shapes.get(key);
      if (shape && !wholes.has(stored))
        wholes.set(stored, this.sharding!.weights.gather(stored, shape, everywhere));
      return [key, wholes.get(stored) ?? stored];
    };
    return Object.fromEntries(Object.entries(this.tensors).map(wholeOf));
  }

  /** Makes the average whole before the ranks part. After a failure the others' shards are gone, and so is it. */
  unshard(): void {
    if (!this.sharding) return;
    if (!shardedPlacementOf(this.sharding.module)) return this.load();
    this.tensors = this.stateDict(true);
    this.sharding = undefined;
  }

  /** Starts again, from copies of `tensors` if `count` is not 0. */
  load(count = 0, tensors: Record<string, Tensor> = {}): void {
    this.count = count;
    this.tensors = count > 0 ? copyOf(tensors) : {};
    this.sharding = undefined;
  }

  /** Looks the weights up afresh each time, since a module may replace a buffer or move. */
  private withPairs(module: Module, body: (pairs: Pair[]) => void): void {
    const buffers = new Set(module.buffers());
    const weights = new Set([...module.parameters(), ...buffers]);
    const pairs = new Map<Tensor, Pair>();
    const sharded = shardedPlacementOf(module)?.shardedWeights;
    if (sharded) this.sharding ??= { module, weights: sharded, shapes: new Map() };
    const shards = sharded?.shards();
    for (const [key, weight] of Object.entries(module.stateDict({ keepVars: true }))) {
      if (!weights.has(weight)) continue;
      const live = shards?.get(weight) ?? weight;
      if (live !== weight) this.divide(key, weight.shape);
      const stored = pairs.get(live)?.stored ?? this.storedFor(key, live);
      pairs.set(live, { stored: (this.tensors[key] = stored), live, isBuffer: buffers.has(live) });
    }
    noGrad(() => body([...pairs.values()]));
  }

  /** Replaces what is stored under `key` by this rank's part of what rank 0 has, unless that has been done. */
  private divide(key: string, shape: number[]): void {
    const { weights, shapes } = this.sharding!;
    if (!shapes.has(key) && key in this.tensors) this.tensors[key] = weights.scatter(this.tensors[key]);
    shapes.set(key, shape);
  }

  private storedFor(key: string, live: Tensor): Tensor {
    const device = this.device ?? live.device;
    const stored: unknown = this.tensors[key];
    if (!(stored instanceof Tensor)) return copyTo(live, device);
    return stored.device === device && stored.dtype === live.dtype
      ? stored
      : stored.to({ device, dtype: live.dtype });
  }
}

/** A state dict whose tensors share no memory with those of `tensors`. A placeholder for rank 0's tensor stays one. */
export function copyOf(tensors: Record<string, Tensor>): Record<string, Tensor> {
  return mapTensors(tensors, (tensor) => (isPlaceholder(tensor) ? tensor : copyTo(tensor, tensor.device)));
}

function copyTo(tensor: Tensor, device: Device): Tensor {
  return scope(() => tensor.detach().to({ device, copy: true }));
}
