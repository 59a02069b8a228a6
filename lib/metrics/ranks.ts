// How a metric finds the other ranks of the run that uses it, wherever the metric is kept, and what it sends them.
import { deserialize, serialize } from 'node:v8';
import { AsyncVariable } from '../common/async-variable';
import * as tree from '../common/tree';
import { fromBytes, mapTensors, type DType } from '../tensor';
import type { MetricState } from './state';

/** Gives the states of the ranks that are computing `metric`, or nothing if this rank is the only one. */
export type GatherOverRanks = (metric: object) => MetricState[] | undefined;

const current = new AsyncVariable<GatherOverRanks>(() => undefined);

/** Runs `run`, in which each metric's `compute` uses `gather`. Code beside it does not. */
export function withRanks<T>(gather: GatherOverRanks, run: () => Promise<T>): Promise<T> {
  const stopTracking = current.track();
  return current.run(gather, run).finally(stopTracking);
}

/** What the caller's run gives for `metric`, if it is a run of several ranks. */
export function gatherOverRanks(metric: object): MetricState[] | undefined {
  return current.value(metric);
}

interface TensorBytes {
  dtype: DType;
  shape: number[];
  bytes: Uint8Array;
}

/** A state as bytes. `serialize` cannot make them, since it is asynchronous and `compute` is not. */
export function encodeState(state: MetricState): Uint8Array {
  return serialize(
    mapTensors(
      state,
      (tensor) => ({ dtype: tensor.dtype, shape: tensor.shape, bytes: tensor.cpu().toBytes() }) as never,
    ),
  );
}

/** The reverse of {@link encodeState}, on the CPU. */
export function decodeState(encoded: Uint8Array): MetricState {
  const { updates, values } = deserialize(encoded) as { updates: number; values: unknown };
  const decode = ({ bytes, dtype, shape }: TensorBytes): unknown => fromBytes(bytes, dtype, shape);
  const isTensor = (node: object, path: tree.Path): boolean => path.length > 0 && !Array.isArray(node);
  return {
    updates,
    values: tree.map(values, (leaf) => decode(leaf as TensorBytes), isTensor) as MetricState['values'],
  };
}
