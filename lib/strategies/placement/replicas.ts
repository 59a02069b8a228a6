// Runs one step on several devices of one process: splits the batch, and gathers what the parts return.
// The parts are launched one after another and none waits for its device, so GPUs overlap and CPU replicas do not.
import { types } from 'node:util';
import { MisconfigurationError } from '../../common/errors';
import * as tree from '../../common/tree';
import { isArray, isPlainObject } from '../../common/values';
import { batchSizeOf } from '../../core/batch-size';
import type { Module } from '../../nn';
import { tensorMembers, type TensorMember } from '../../nn/members';
import { cat, mapTensors, stack, Tensor, type Device } from '../../tensor';
import { backendOf } from '../../tensor/device-backends';
import type { Forward, StepKind } from './model-placement';

/** The keys of a step's result whose tensors must end as one number each. */
const SCALAR_KEYS = ['loss', 'log', 'progressBar'];

/** What one replica computes with. */
interface Replica {
  device: Device;
  /** Its number of samples, and their part of the batch. */
  length: number;
  share: number;
  args: unknown[];
  /** Its copies of the module's tensors. Gradients flow back through them, and changes to buffers are dropped. */
  copies: [member: TensorMember, copy: Tensor][];
}

/** What one replica returned, or has at one place in that. */
interface Part {
  value: unknown;
  length: number;
  weight: number;
}

/** The replicas of one module. */
export class Replicas {
  /** The replica that is running now. */
  running: Pick<Replica, 'device' | 'share'> | undefined;
  /** Each replica's part of the last step's weight. */
  #shares: number[] = [1];
  /** The tensors that hold one number from each of some replicas, and those replicas' shares. */
  readonly #stacked = new WeakMap<Tensor, number[]>();

  /** `listDevices` is asked at each step. */
  constructor(private readonly listDevices: () => readonly Device[]) {}

  private get devices(): readonly Device[] {
    return this.listDevices();
  }

  /** Calls `step` on each device's part of `args`. Rows are concatenated, and single numbers stacked. */
  run(module: Module, kind: StepKind, args: readonly unknown[], step: Forward): unknown {
    if (kind === 'manual' && this.devices.length > 1) {
      throw new MisconfigurationError(
        `${module.constructor.name}: with manual optimization each replica would step the optimizer. Use strategy: 'ddp'.`,
      );
    }
    // A copy between two GPUs waits for all that either has been given. So every copy comes before the first step or
    // after the last, and autograd, which goes through them in reverse, keeps the backward pass in that shape too.
    const replicas = this.#scatter(module, args);
    const outputs = replicas.map((replica) => this.#runOn(replica, step));
    const isStep = kind !== 'call';
    const parts = replicas.flatMap(({ length }, index): Part[] => {
      const value = mapTensors(outputs[index], (tensor) => tensor.to(this.devices[0]));
      return value == null
        ? []
        : [{ value, length, weight: (isStep ? weightOf(value) : undefined) ?? length }];
    });
    if (parts.length === 0) return null;

    this.#shares = sharesOf(parts);
    const gathered = this.#gather(parts);
    if (isStep && kind !== 'evaluation' && isPlainObject(gathered) && 'weight' in gathered)
      gathered.weight = totalWeight(parts);
    return gathered;
  }

  /** Averages the numbers that are still one for each replica, by their parts of the batch. */
  reduce(output: unknown): unknown {
    const mean = (values: Tensor): Tensor => {
      const shares = this.#stacked.get(values) ?? this.#shares;
      if (values.ndim !== 1 || values.numel() !== shares.length) return values;
      // The shares stay plain numbers, because copying a tensor of them to a GPU would wait for it.
      const terms = (values.isFloatingPoint() ? values : values.double()).unbind();
      return terms.map((term, i) => term.mul(shares[i])).reduce((sum, term) => sum.add(term));
    };
    if (output instanceof Tensor && output.requiresGrad) return mean(output);
    const reduced = mapTensors(output, (values) => (this.#stacked.has(values) ? mean(values) : values));
    if (!isPlainObject(reduced)) return reduced;
    for (const key of SCALAR_KEYS) if (key in reduced) reduced[key] = mapTensors(reduced[key], mean);
    return reduced;
  }

  #scatter(module: Module, args: readonly unknown[]): Replica[] {
    const size = batchSizeOf(args[0]);
    const chunk = Math.max(1, Math.ceil(size / this.devices.length));
    const devices = this.devices.slice(0, Math.max(1, Math.ceil(size / chunk)));
    const members = devices.length > 1 ? tensorMembers(module) : [];
    return devices.map((device, index) => {
      const start = index * chunk;
      const length = Math.min(chunk, size - start);
      const rowsOf = (leaf: unknown): unknown => {
        if (leaf instanceof Tensor)
          return (leaf.shape[0] === size ? leaf.narrow(0, start, length) : leaf).to(device);
        return isList(leaf, size) ? leaf.slice(start, start + length) : leaf;
      };
      return {
        device,
        length,
        share: length / size || 1,
        args: args.map((arg) => tree.map(arg, rowsOf, (node) => isList(node, size))),
        copies: index > 0 ? copiesOn(device, members, module.training) : [],
      };
    });
  }

  /** Turns the module into `replica`, with its device as the current one, for one step. */
  #runOn(replica: Replica, step: Forward): unknown {
    const { device, args, copies } = replica;
    const backend = backendOf(device);
    for (const [{ holder, field }, copy] of copies) Reflect.set(holder, field, copy);
    this.running = replica;
    try {
      backend.select(device);
      return step(args);
    } finally {
      this.running = undefined;
      for (const [{ holder, field, value }] of copies) Reflect.set(holder, field, value);
      backend.select(this.devices[0]);
    }
  }

  #gather(parts: readonly Part[]): unknown {
    const values = parts.map(({ value }) => value);
    const [first] = values;
    if (values.every((value) => value instanceof Tensor)) {
      if (values[0].ndim > 0) return cat(values);
      const stacked = stack(values);
      this.#stacked.set(stacked, sharesOf(parts));
      return stacked;
    }
    if (values.every((value) => typeof value === 'number')) {
      if (values.every((value) => value === first)) return first;
      return sharesOf(parts).reduce((sum, share, i) => sum + share * values[i], 0);
    }
    if (parts.every(({ value, length }) => isList(value, length))) return values.flat();
    if (!tree.isContainer(first)) return first;
    return tree.mapChildren(withAllKeys(first, values), (child, key) => {
      const children = parts.map((part) => ({ ...part, value: tree.childOf(part.value, key) }));
      const present = children.filter(({ value }) => value != null);
      return present.length > 0 ? this.#gather(present) : child;
    });
  }
}

/** The weight that a step's result gives itself, if it does. */
function weightOf(result: unknown): number | undefined {
  if (!isPlainObject(result)) return undefined;
  if (result.loss === null) return 0;
  const { weight } = result;
  return weight == null ? undefined : Number(weight instanceof Tensor ? weight.item() : weight);
}

function totalWeight(parts: readonly Part[]): number {
  return parts.reduce((sum, { weight }) => sum + weight, 0);
}

function sharesOf(parts: readonly Part[]): number[] {
  const total = totalWeight(parts);
  return parts.map(({ weight }) => (total > 0 ? weight / total : 1 / parts.length));
}

/** A container like `first`, with every key that any of `values` has. */
function withAllKeys(first: tree.Container, values: readonly unknown[]): tree.Container {
  if (isArray(first)) return first;
  if (types.isMap(first)) return new Map(values.filter(types.isMap).flatMap((map) => [...map]));
  return Object.fromEntries(values.filter(isPlainObject).flatMap((object) => Object.entries(object)));
}

/** Whether `value` is one plain value for each of `length` samples, as collated strings are. */
function isList(value: unknown, length: number): value is unknown[] {
  return isArray(value) && value.length === length && value.every((item) => typeof item !== 'object');
}

/** Copies of the members that are elsewhere, and in training of all buffers. Tied members get one copy. */
function copiesOn(device: Device, members: readonly TensorMember[], isTraining: boolean): Replica['copies'] {
  const copies = new Map<Tensor, Tensor>();
  return members
    .filter(({ kind, value }) => value.device !== device || (kind === 'buffer' && isTraining))
    .map((member) => {
      const copy = copies.get(member.value) ?? member.value.to({ device, copy: true });
      copies.set(member.value, copy);
      return [member, copy];
    });
}
