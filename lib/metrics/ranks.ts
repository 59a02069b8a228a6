// How a metric finds the other ranks of the run that uses it, wherever the metric is kept, and what it sends them.
import { deserialize, serialize } from 'node:v8';
import { AsyncVariable } from '../common/async-variable';
import * as tree from '../common/tree';
import { fromBytes, mapTensors, type DType } from '../tensor';
import type { MetricState } from './state';

/** What a run of several ranks does for its metrics. */
export interface Ranks {
  /** Hears of each update, merge and reset. */
  noteChange(metric: object): void;
  /** Gives the states of the ranks that are computing `metric`, or nothing if this rank is the only one. */
  gather(metric: object): MetricState[] | undefined;
}

let scriptRanks: Ranks | undefined;

/** Those of the caller's run, or else of the script. With no other ranks they do nothing. */
export const currentRanks = new AsyncVariable<Ranks>({
  noteChange: (metric) => scriptRanks?.noteChange(metric),
  gather: (metric) => scriptRanks?.gather(metric),
});

/** Sets the ranks of all code outside a run, in a script that every rank runs. */
export function setScriptRanks(ranks: Ranks | undefined): void {
  scriptRanks = ranks;
}

/** Runs `run`, whose metrics use `ranks`. Code beside it does not. */
export function withRanks<T>(ranks: Ranks, run: () => Promise<T>): Promise<T> {
  const stopTracking = currentRanks.track();
  return currentRanks.run(ranks, run).finally(stopTracking);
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
