// Data parallelism for a script that makes its own process group, with no Trainer and no Fabric.
import { bindArguments, checkPlaceholders, type Arguments } from '../../common/arguments';
import { MisconfigurationError } from '../../common/errors';
import { checkRange } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { findDisagreement, meetOver, Reducer, resolveGroup, type ProcessGroup } from '../../distributed';
import { defineTravel, registerBuiltIns } from '../../serialization/built-ins';
import { forEachTensor, gradientOf, isGradEnabled, mapTensors, runSynchronously, scope } from '../../tensor';
import type { Device, Tensor } from '../../tensor';
import { checkModule, layoutOf } from '../members';
import { Module } from '../module';
import { sparseWeights } from './sparse-weights';

/** Options of {@link DistributedDataParallel}. */
export interface DistributedDataParallelOptions {
  /** The one GPU that the module is on, to which inputs are moved. Default: they are not moved. */
  deviceIds?: readonly (number | Device)[] | null;
  /** Only `null`, or the module's device. */
  outputDevice?: number | Device | null;
  /** Only 0: a batch is not divided within a process. */
  dim?: 0;
  /** Copies the buffers of rank 0 to the others before each forward pass of training. Default: true. */
  broadcastBuffers?: boolean;
  /** Starts by checking the ranks' shapes, and copying the weights of rank 0. Default: true. */
  initSync?: boolean;
  /** Default: all ranks. */
  processGroup?: ProcessGroup | null;
  /** The size of the buckets in which gradients leave during the backward pass, in mebibytes. Default: 25. */
  bucketCapMb?: number | null;
  /** Allows parameters that a forward pass leaves out. Default: false. */
  findUnusedParameters?: boolean;
  /** Only `false`. */
  checkReduction?: false;
  /** Makes the gradients views of the buckets, which saves a copy of each. Default: false. */
  gradientAsBucketView?: boolean;
  /** Only `false`. */
  staticGraph?: false;
}

type Order = [
  'deviceIds',
  'outputDevice',
  'dim',
  'broadcastBuffers',
  'initSync',
  'processGroup',
  'bucketCapMb',
  'findUnusedParameters',
  'checkReduction',
  'gradientAsBucketView',
  'staticGraph',
];

const CALL = 'DistributedDataParallel';

const DEFAULTS: Required<DistributedDataParallelOptions> = {
  deviceIds: null,
  outputDevice: null,
  dim: 0,
  broadcastBuffers: true,
  initSync: true,
  processGroup: null,
  bucketCapMb: null,
  findUnusedParameters: false,
  checkReduction: false,
  gradientAsBucketView: false,
  staticGraph: false,
};

function checkDevices({ deviceIds, outputDevice }: DistributedDataParallelOptions, device: Device): void {
  const named = [deviceIds ?? [], outputDevice ?? []]
    .flat()
    .map((id) => (typeof id === 'number' ? `cuda:${id}` : id));
  if (
    (deviceIds == null || (isArray(deviceIds) && deviceIds.length === 1)) &&
    named.every((id) => id === device)
  )
    return;
  throw new MisconfigurationError(
    `${CALL}: the module is on '${device}', but deviceIds and outputDevice name ${describe(named)}. Name that one device, or none.`,
  );
}

/**
 * Wraps a module so that each backward pass through its output leaves every rank with the mean of their gradients.
 * The module's keys in a state dict start with `module.`, as in PyTorch.
 *
 * @example
 * await torch.distributed.initProcessGroup('gloo');
 * const model = new nn.parallel.DistributedDataParallel(new Net());
 * F.mseLoss(model.forward(x), y).backward();
 */
export class DistributedDataParallel<M extends Module = Module> extends Module {
  /** The module that was given. */
  readonly module: M;
  /** Whether the next forward pass leads to averaged gradients. {@link noSync} turns it off for a while. */
  requireBackwardGradSync = true;
  readonly #group: ProcessGroup;
  readonly #reducer: Reducer;
  readonly #inputDevice: Device | undefined;
  readonly #broadcastsBuffers: boolean;
  /** Whether the last forward pass was one of training, after which the ranks' buffers may differ. */
  #hasTrained = true;

  static {
    defineTravel(this, { refusal: `a ${CALL}, which belongs to its process group. Send its module` });
  }

  constructor(module: M, ...args: Arguments<DistributedDataParallelOptions, Order>) {
    super();
    const options = bindArguments<DistributedDataParallelOptions>(CALL, args, DEFAULTS);
    checkPlaceholders(CALL, options, { dim: 0, checkReduction: false, staticGraph: false });
    checkModule(CALL, module);
    const trained = module.parameters().filter(({ requiresGrad }) => requiresGrad);
    if (trained.length === 0)
      throw new MisconfigurationError(
        `${CALL}: no parameter of the module requires a gradient. Use it as it is.`,
      );
    const { device } = trained[0];
    checkDevices(options, device);
    const bucketCapMb = checkRange(CALL, 'bucketCapMb', options.bucketCapMb ?? 25, 2 ** -20, 2 ** 32);

    this.module = module;
    this.#group = resolveGroup(CALL, options.processGroup);
    this.#inputDevice = options.deviceIds ? device : undefined;
    this.#broadcastsBuffers = options.broadcastBuffers;
    if (options.initSync) this.#equalize(device);
    this.#reducer = new Reducer(this.#group, trained, {
      ...options,
      bucketCapMb,
      sparse: sparseWeights(module),
    });
  }

  /** The ranks whose gradients are averaged. */
  get processGroup(): ProcessGroup {
    return this.#group;
  }

  override forward(...args: Parameters<M['forward']>): ReturnType<M['forward']> {
    const device = this.#inputDevice;
    const syncs = isGradEnabled() && this.requireBackwardGradSync;
    if (this.#reducer.isUnfinished) this.#refuseUnused();
    if (this.#hasTrained) this.#broadcast(this.#buffersToShare());
    const output = this.module.forward(...(device ? mapTensors(args, (input) => input.to(device)) : args));
    this.#hasTrained = syncs;
    if (syncs) {
      const outputs: Tensor[] = [];
      forEachTensor(output, (tensor) => outputs.push(tensor));
      this.#reducer.prepare(outputs);
    }
    return output as ReturnType<M['forward']>;
  }

  /** Runs the forward and backward passes in `body` with no communication. The next pass averages what they add. */
  noSync<T>(body: () => T): T {
    const before = this.requireBackwardGradSync;
    this.requireBackwardGradSync = false;
    try {
      return runSynchronously(`${CALL}.noSync`, body);
    } finally {
      this.requireBackwardGradSync = before;
    }
  }

  #equalize(device: Device): void {
    const other = findDisagreement(meetOver(this.#group, device), CALL, layoutOf(this.module));
    if (other === undefined) return this.#broadcast([...this.module.parameters(), ...this.#buffersToShare()]);
    throw new MisconfigurationError(
      `${CALL}: ranks 0 and ${other} have parameters or buffers of different shapes, or freeze different ones.`,
    );
  }

  #buffersToShare(): Tensor[] {
    return this.#broadcastsBuffers ? this.module.buffers() : [];
  }

  #broadcast(tensors: readonly Tensor[]): void {
    if (tensors.length > 0) this.#group.broadcastCoalesced(tensors);
  }

  #refuseUnused(): never {
    const unused = scope(() =>
      this.module.namedParameters().filter(([, each]) => each.requiresGrad && !gradientOf(each)),
    );
    throw new MisconfigurationError(
      `${CALL}: the last backward pass left out some parameters, so no gradients were averaged. These have none: ` +
        `${describe(unused.map(([name]) => name))}. Freeze what is never used, or pass findUnusedParameters: true.`,
    );
  }
}

registerBuiltIns('nn.parallel', { DistributedDataParallel });
