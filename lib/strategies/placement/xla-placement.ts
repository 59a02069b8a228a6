// A module on XLA's devices, all of which one process drives. Each replica runs the training step on a batch of its
// own, as a rank of DDP would, and all of them then apply the summed gradients to their copies of the weights.
import { MisconfigurationError } from '../../common/errors';
import type { Task } from '../../common/task';
import type { State } from '../../core';
import { batchSizeOf } from '../../core/batch-size';
import type { Module } from '../../nn';
import { tensorMembers, type TensorMember } from '../../nn/members';
import type { StateDict } from '../../nn/state-dict';
import type { Optimizer } from '../../optim';
import { autograd, cat, forEachTensor, gradientOf, Parameter, zerosLike, type Tensor } from '../../tensor';
import { queueCallback } from '../../tensor/autograd/hooks';
import { Devices, type Debug } from '../../xla';
import type { DeviceSteps } from '../strategy';
import { ModelPlacement, type Forward, type StepKind, type Update } from './model-placement';

/** What a replica uses in place of the module's tensors. */
type StandIns = Map<Tensor, Tensor>;

/** One module's place for one run. */
export class XlaPlacement extends ModelPlacement implements DeviceSteps {
  readonly devices: Devices;
  replica = 0;
  otherBatches: readonly unknown[] = [];
  /** How the running replica's batch compares in size with the first's. */
  batchShare = 1;
  /** The steps of each kind that have been traced. */
  readonly steps = { training: 0, evaluation: 0 };
  /** How many steps the host may be ahead of the devices. */
  #lead = 1;
  /** The stand-ins of each replica in the latest training step. */
  #standIns: StandIns[] = [];
  /** Whether a backward pass has reached them since their gradients were gathered. */
  #haveGradients = false;

  /** Opens the devices with these `indices`. They must be closed. */
  constructor(module: Module, indices: readonly number[], debug: Debug) {
    super(module);
    this.devices = new Devices(indices, debug);
  }

  get numReplicas(): number {
    return this.devices.indices.length;
  }

  /** The devices take evaluation steps in turn, so as many of those can be under way as there are devices. */
  run<T>(kind: 'training' | 'evaluation', step: () => T): T {
    const { devices, numReplicas } = this;
    if (devices.isInStep) return step();
    const count = ++this.steps[kind];
    this.#lead = kind === 'training' ? 1 : numReplicas;
    devices.occasion = `${kind} step ${count}`;
    return devices.trace(() => {
      if (kind === 'evaluation') devices.select((count - 1) % numReplicas);
      return step();
    });
  }

  finish(): Task {
    this.otherBatches = [];
    return this.devices.finishStep(this.#lead);
  }

  override forward(kind: StepKind, args: readonly unknown[], pass: Forward): unknown {
    if (kind === 'manual' && this.numReplicas > 1) {
      throw new MisconfigurationError(
        `${this.module.constructor.name}: with manual optimization each replica would step the optimizer. Use devices: 1.`,
      );
    }
    // A hook may have given the module new tensors.
    for (const { value } of tensorMembers(this.module)) this.devices.adopt(value);
    return this.devices.trace(() => pass(args));
  }

  /** The backward pass that follows must start from all their losses. */
  onReplicas<T extends { loss: Tensor | null }>(batch: unknown, pass: (batch: unknown) => T): T[] {
    const { devices } = this;
    const batches = [batch, ...this.otherBatches];
    const members = tensorMembers(this.module);
    return devices.trace(() => {
      this.#standIns = devices.indices.map((_, replica) => this.#standInsFor(replica, members));
      try {
        return this.#standIns.map((standIns, replica) => {
          devices.select((this.replica = replica));
          this.batchShare = batchSizeOf(batches[replica]) / batchSizeOf(batch) || 1;
          const result = withStandIns(members, standIns, () => pass(batches[replica]));
          if (result.loss) this.#followBackward(result.loss, replica);
          return result;
        });
      } finally {
        this.replica = 0;
        this.batchShare = 1;
        devices.select();
      }
    });
  }

  override backward(_loss: Tensor, _sync: boolean, pass: () => void): void {
    this.devices.trace(pass);
  }

  override scaleGradients(optimizer: Optimizer, factor: number): void {
    this.devices.trace(() => super.scaleGradients(optimizer, factor));
  }

  override optimizerStep(optimizer: Optimizer, update: Update): void {
    this.devices.trace(() => super.optimizerStep(optimizer, update));
  }

  override setupOptimizers(optimizers: readonly Optimizer[]): void {
    for (const optimizer of optimizers) this.#adoptState(optimizer);
  }

  override modelState(module?: Module): StateDict {
    return this.#forCheckpoint(super.modelState(module));
  }

  override optimizerState(optimizer: Optimizer): State {
    return this.#forCheckpoint(super.optimizerState(optimizer));
  }

  override loadOptimizerState(optimizer: Optimizer, state: State): void {
    super.loadOptimizerState(optimizer, state);
    this.#adoptState(optimizer);
  }

  /** Counts of steps, which optimizers read, have no dimensions and stay on the host. */
  #adoptState(optimizer: Optimizer): void {
    forEachTensor([...optimizer.state.values()], (tensor) => tensor.ndim > 0 && this.devices.adopt(tensor));
  }

  #forCheckpoint<T>(state: T): T {
    const { devices } = this;
    devices.because('a checkpoint', () => forEachTensor(state, (tensor) => devices.bringBack(tensor)));
    return state;
  }

  /**
   * A parameter's stand-in shares its memory, and gathers one replica's gradient. Only the first replica has the
   * module's own buffers, so its statistics are the ones that last.
   */
  #standInsFor(replica: number, members: readonly TensorMember[]): StandIns {
    const standIns: StandIns = new Map();
    this.devices.select(replica);
    for (const { kind, value } of members) {
      if (standIns.has(this.devices.adopt(value))) continue;
      if (kind === 'buffer' && replica > 0) standIns.set(value, value.clone());
      else if (kind === 'parameter' && value.requiresGrad) standIns.set(value, new Parameter(value));
    }
    return standIns;
  }

  /** Autograd takes the newest node first, and so goes through one replica's graph after another. */
  #followBackward(loss: Tensor, replica: number): void {
    loss.registerHook(() => {
      this.devices.select(replica);
      this.#haveGradients = true;
      queueCallback(() => this.#gatherGradients());
    });
  }

  /** Moves the sum of the replicas' gradients to the parameters' own, with one all-reduce for each dtype. */
  #gatherGradients(): void {
    if (!this.#haveGradients) return;
    this.#haveGradients = false;
    const [devices, replicas] = [this.devices, this.#standIns];
    devices.select();
    const gradients = replicas.map((standIns) => (parameter: Tensor) => gradientOf(standIns.get(parameter)!));
    const reached = [...replicas[0].keys()].filter((parameter) => gradients.some((of) => of(parameter)));
    for (const dtype of new Set(reached.map(({ dtype }) => dtype))) {
      const parameters = reached.filter((parameter) => parameter.dtype === dtype);
      const buckets = gradients.map((of, replica) => {
        devices.select(replica);
        return cat(parameters.map((parameter) => (of(parameter) ?? zerosLike(parameter)).reshape([-1])));
      });
      devices.select();
      const sums = devices.allReduce(buckets).split(parameters.map((parameter) => parameter.numel()));
      autograd.backward(
        parameters,
        sums.map((sum, i) => sum.view(parameters[i].shape)),
      );
    }
    for (const standIns of replicas) for (const parameter of reached) standIns.get(parameter)!.grad = null;
  }
}

function withStandIns<T>(members: readonly TensorMember[], standIns: StandIns, body: () => T): T {
  const replaced = members.filter(({ value }) => standIns.has(value));
  const own = replaced.map(({ holder, field }): unknown => Reflect.get(holder, field));
  for (const { holder, field, value } of replaced) Reflect.set(holder, field, standIns.get(value));
  try {
    return body();
  } finally {
    replaced.forEach(({ holder, field }, i) => Reflect.set(holder, field, own[i]));
  }
}
