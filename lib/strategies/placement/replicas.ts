// Runs one step on several devices of one process: splits the batch, and gathers what the parts return.
// The parts are launched one after another, so GPUs overlap and CPU replicas do not.
import { MisconfigurationError } from '../../common/errors';
import { isArray, isPlainObject } from '../../common/values';
import { batchSizeOf } from '../../core/batch-size';
import type { Module } from '../../nn';
import { tensorMembers } from '../../nn/members';
import { cat, mapTensors, stack, tensor, Tensor, type Device } from '../../tensor';
import type { Forward, StepKind } from './model-placement';

const MAX_DEPTH = 64;

/** The keys of a step's result whose tensors must end as one number each. */
const SCALAR_KEYS = ['loss', 'log', 'progressBar'];

/** The replicas of one module. */
export class Replicas {
  /** The replica that is running now, and its part of the batch. */
  running: { device: Device; share: number } | undefined;
  /** Each replica's part of the last batch. They sum to 1. */
  #shares: number[] = [1];
  /** The tensors that hold one number from each replica. */
  readonly #stacked = new WeakSet<Tensor>();

  constructor(private readonly devices: readonly Device[]) {}

  /** Calls `step` on each device's part of `args`. Rows are concatenated, and single numbers stacked. */
  run(module: Module, kind: StepKind, args: readonly unknown[], step: Forward): unknown {
    const { devices } = this;
    if (kind === 'manual' && devices.length > 1) {
      throw new MisconfigurationError(
        `${module.constructor.name}: with manual optimization each replica would step the optimizer. Use strategy: 'ddp'.`,
      );
    }
    const size = batchSizeOf(args[0]);
    const chunk = Math.max(1, Math.ceil(size / devices.length));
    const parts = devices.slice(0, Math.max(1, Math.ceil(size / chunk))).flatMap((device, index) => {
      const start = index * chunk;
      const length = Math.min(chunk, size - start);
      const own = args.map((value) => slice(value, { size, start, length, device }));
      const restore = index > 0 ? lendCopies(module, device) : undefined;
      this.running = { device, share: length / size || 1 };
      try {
        const output = step(own);
        return output == null ? [] : [{ output, length }];
      } finally {
        this.running = undefined;
        restore?.();
      }
    });
    if (parts.length === 0) return null;

    const weights = parts.map(({ output, length }) =>
      Number(numberOf(isPlainObject(output) ? output.weight : null) ?? length),
    );
    const total = weights.reduce((sum, weight) => sum + weight);
    this.#shares = weights.map((weight) => (total > 0 ? weight / total : 1 / weights.length));
    const lengths = parts.map(({ length }) => length);
    const gathered = this.#gather(
      parts.map(({ output }) => output),
      lengths,
      devices[0],
    );
    if (kind !== 'evaluation' && isPlainObject(gathered) && 'weight' in gathered) gathered.weight = total;
    return gathered;
  }

  /** Averages the numbers that are still one for each replica, by their parts of the batch. */
  reduce(output: unknown): unknown {
    const mean = (values: Tensor): Tensor => {
      if (values.ndim !== 1 || values.numel() !== this.#shares.length) return values;
      const dtype = values.isFloatingPoint() ? values.dtype : 'float64';
      return values.mul(tensor(this.#shares, { dtype, device: values.device })).sum();
    };
    if (output instanceof Tensor && output.requiresGrad) return mean(output);
    const reduced = mapTensors(output, (values) => (this.#stacked.has(values) ? mean(values) : values));
    if (!isPlainObject(reduced)) return reduced;
    for (const key of SCALAR_KEYS) if (key in reduced) reduced[key] = mapTensors(reduced[key], mean);
    return reduced;
  }

  #gather(values: readonly unknown[], lengths: number[], device: Device, depth = 0): unknown {
    const [first] = values;
    if (depth > MAX_DEPTH) return first;
    const column = (key: string | number): unknown =>
      this.#gather(
        values.map((value) => Reflect.get(Object(value) as object, key) as unknown),
        lengths,
        device,
        depth + 1,
      );
    if (values.every((value) => value instanceof Tensor)) {
      const tensors = values.map((value) => value.to(device));
      if (tensors[0].ndim > 0) return cat(tensors);
      const stacked = stack(tensors);
      this.#stacked.add(stacked);
      return stacked;
    }
    if (values.every((value) => typeof value === 'number')) {
      return values.every((value) => value === first)
        ? first
        : values.reduce((sum, value, i) => sum + value * this.#shares[i], 0);
    }
    if (values.every((value, i) => isList(value, lengths[i]))) return values.flat();
    if (isArray(first)) return first.map((_, index) => column(index));
    return isPlainObject(first)
      ? Object.fromEntries(Object.keys(first).map((key) => [key, column(key)]))
      : first;
  }
}

function numberOf(value: unknown): unknown {
  return value instanceof Tensor ? value.item() : value;
}

/** Whether `value` is one plain value for each of `length` samples, as collated strings are. */
function isList(value: unknown, length: number): value is unknown[] {
  return isArray(value) && value.length === length && value.every((item) => typeof item !== 'object');
}

/** One replica's rows of whatever has `size` of them. The rest is passed whole. */
function slice(
  value: unknown,
  part: { size: number; start: number; length: number; device: Device },
  depth = 0,
): unknown {
  const { size, start, length, device } = part;
  if (isList(value, size)) return value.slice(start, start + length);
  if (depth < MAX_DEPTH && isArray(value)) return value.map((item) => slice(item, part, depth + 1));
  if (depth < MAX_DEPTH && isPlainObject(value)) {
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, slice(item, part, depth + 1)]),
    );
  }
  return mapTensors(value, (rows) =>
    (rows.shape[0] === size ? rows.narrow(0, start, length) : rows).to(device),
  );
}

/**
 * Turns `module` into its replica on `device`, until the returned function is called. Gradients flow back through
 * the copies of its parameters, and what the replica does to its buffers is dropped.
 */
function lendCopies(module: Module, device: Device): () => void {
  const members = tensorMembers(module).filter(
    ({ kind, value }) => value.device !== device || (kind === 'buffer' && module.training),
  );
  const copies = new Map(members.map(({ value }) => [value, value.to({ device, copy: true })]));
  for (const { holder, field, value } of members) Reflect.set(holder, field, copies.get(value));
  return () => {
    for (const { holder, field, value } of members) Reflect.set(holder, field, value);
    for (const copy of copies.values()) copy.dispose();
  };
}
