// The values logged under one name during one epoch. A tensor on a GPU is accumulated there, and is read only
// when somebody asks for a number, so logging does not wait for the device.
import { finishReads, readLater } from '../../capture';
import type { ReduceFx } from '../../core';
import type { Metric, MetricState } from '../../metrics';
import { backendOf, scope, type Tensor } from '../../tensor';
import type { LogSettings } from './rules';

/** A series as plain data: what crosses ranks and what a checkpoint holds. */
export interface SeriesState {
  key: string;
  name: string;
  /** `/dataloader_idx_<n>`, or empty. */
  suffix: string;
  /** The evaluation loader whose batches it was logged from, or null. */
  loader: number | null;
  settings: LogSettings;
  latest: number;
  total: number;
  weight: number;
}

const EMPTY: Record<ReduceFx, number> = { mean: 0, sum: 0, max: -Infinity, min: Infinity };

function combine(reduceFx: ReduceFx, total: number, value: number): number {
  return reduceFx === 'max'
    ? Math.max(total, value)
    : reduceFx === 'min'
      ? Math.min(total, value)
      : total + value;
}

/** The epoch's value of a series, from one rank's state or from several. */
export function epochValue(states: readonly SeriesState[]): number {
  const { reduceFx } = states[0].settings;
  const total = states.reduce((sum, state) => combine(reduceFx, sum, state.total), EMPTY[reduceFx]);
  return reduceFx === 'mean' ? total / states.reduce((sum, { weight }) => sum + weight, 0) : total;
}

/** The latest step's value of a series, from one rank's state or from several. */
export function stepValue(states: readonly SeriesState[]): number {
  return epochValue(states.map((state) => ({ ...state, total: state.latest, weight: 1 })));
}

/** One name's running values. */
export class Series {
  /** The metric object whose `compute` gives the epoch's value, if that is what was logged. */
  metric: Metric<unknown> | undefined;
  /** What that metric had gathered for this series when another loader or stage took it over. */
  setAside: MetricState | undefined;
  /** Whether the latest value has yet to reach the Trainer's metrics, and the loggers. */
  unpublished = false;
  unsent = false;
  /** Whether the epoch's value has yet to be combined over ranks. */
  unsettled = false;
  /** The number of the training batch in or after which the latest value came, counted from 1. */
  latestBatch = 0;

  readonly #state: SeriesState;
  #latestOnDevice: Tensor | undefined;
  #totalOnDevice: Tensor | undefined;
  /** The replica that the latest value came from, and how many others had given one for the same batch. */
  #replica = 0;
  #peers = 0;

  constructor(state: Omit<SeriesState, 'latest' | 'total' | 'weight'> | SeriesState) {
    this.#state = { latest: NaN, total: EMPTY[state.settings.reduceFx], weight: 0, ...state };
  }

  get key(): string {
    return this.#state.key;
  }

  get loader(): number | null {
    return this.#state.loader;
  }

  get settings(): LogSettings {
    return this.#state.settings;
  }

  /** Names the batch and the replica of the next value. The values of one batch's replicas are reduced to one step value. */
  setSource(batch: number, replica: number): void {
    this.#peers = batch === this.latestBatch && replica > this.#replica ? this.#peers + 1 : 0;
    this.latestBatch = batch;
    this.#replica = replica;
  }

  /** Records a number, or a tensor of one element. */
  add(value: number | Tensor, weight: number): void {
    const state = this.#state;
    const accumulates = state.settings.onEpoch && !this.metric && weight > 0;
    this.#latestOnDevice?.dispose();
    this.#latestOnDevice = undefined;
    if (typeof value === 'number' || backendOf(value.device).isHost) {
      readLater(value, this.#recorderOf(weight, accumulates));
    } else {
      const dtype = backendOf(value.device).accumulatorDtype;
      scope(() => {
        this.#latestOnDevice = value.detach().reshape([]).to({ dtype, copy: true }).keep();
        if (accumulates) this.#accumulateOnDevice(this.#latestOnDevice, weight);
      });
    }
    state.weight += weight;
    this.unpublished = this.unsettled = true;
    this.unsent = state.settings.onStep;
  }

  /** Waits for the device, moves its values to the host, and gives a copy of all values as numbers. */
  snapshot(): SeriesState {
    finishReads();
    const state = this.#state;
    if (this.#latestOnDevice) state.latest = this.#latestOnDevice.item();
    if (this.#totalOnDevice)
      state.total = combine(state.settings.reduceFx, state.total, this.#totalOnDevice.item());
    this.release();
    return { ...state };
  }

  /** Frees the tensors that it holds. */
  release(): void {
    this.#latestOnDevice?.dispose();
    this.#totalOnDevice?.dispose();
    this.#latestOnDevice = this.#totalOnDevice = undefined;
  }

  /** A closure made in `add` would keep the tensor, and a compiled step would then have to keep its graph. */
  #recorderOf(weight: number, accumulates: boolean): (latest: number) => void {
    const state = this.#state;
    const { reduceFx } = state.settings;
    const peers = this.#peers;
    return (latest) => {
      if (peers === 0) state.latest = latest;
      else if (reduceFx === 'mean') state.latest = (state.latest * peers + latest) / (peers + 1);
      else state.latest = combine(reduceFx, state.latest, latest);
      if (accumulates)
        state.total = combine(reduceFx, state.total, reduceFx === 'mean' ? latest * weight : latest);
    };
  }

  #accumulateOnDevice(value: Tensor, weight: number): void {
    const { reduceFx } = this.settings;
    const total = this.#totalOnDevice;
    // Each of `dp`'s replicas logs from its own device.
    const term = value.to(total ?? value).mul(reduceFx === 'mean' ? weight : 1);
    if (!total) this.#totalOnDevice = term.keep();
    else if (reduceFx === 'max') total.copy_(total.maximum(term));
    else if (reduceFx === 'min') total.copy_(total.minimum(term));
    else total.add_(term);
  }
}
