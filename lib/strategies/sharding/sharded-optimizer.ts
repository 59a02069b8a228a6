// The user's own optimizer, at work on shards. Its groups hold the model's parameters, so that schedulers,
// `zeroGrad`, `addParamGroup` and toggling work as ever, and the shards only while it steps, saves or loads.
import { MisconfigurationError } from '../../common/errors';
import { overrideMethod } from '../../common/override';
import { sameShape } from '../../common/shapes';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { State } from '../../core';
import type { Optimizer } from '../../optim';
import { COUNTER_KEYS } from '../../optim/state-dict';
import type { ParamState } from '../../optim/state';
import { collectCopiesOf, gradientOf, scope, Tensor } from '../../tensor';
import { dropMappedPages } from '../../tensor/paging';
import { parametersOf } from '../placement/model-placement';
import { emptyInFile } from './files';
import { gatherWhole, scatterWhole, type Allocate } from './gathering';
import type { ShardingSettings } from './settings';
import { noGradScope, type Slot } from './slot';
import type { Transport } from './transport';

/** A copy of `entry`, with `change` applied to each tensor that has one value for each element of `like`. */
function mapElementwise(entry: ParamState, like: Tensor, change: (tensor: Tensor) => Tensor): ParamState {
  const fits = (key: string, value: unknown): value is Tensor =>
    !COUNTER_KEYS.includes(key) && value instanceof Tensor && sameShape(value.shape, like.shape);
  return Object.fromEntries(
    Object.entries(entry).map(([key, value]) => [key, fits(key, value) ? change(value) : value]),
  );
}

/** An optimizer whose state is divided among the ranks. */
export class ShardedOptimizer {
  /** The slots of the groups' parameters, while the groups hold shards. */
  #inUse: Slot[] | undefined;

  constructor(
    private readonly optimizer: Optimizer,
    private readonly slotOf: ReadonlyMap<Tensor, Slot>,
    private readonly transport: Transport,
    private readonly settings: ShardingSettings,
  ) {
    if (optimizer.reevaluatesLoss) {
      throw new MisconfigurationError(
        `${optimizer.constructor.name} needs all the parameters as one vector, so it cannot be sharded. Use strategy: 'ddp'.`,
      );
    }
    if (!optimizer.isElementwise) {
      throw new MisconfigurationError(
        `${optimizer.constructor.name} needs each parameter whole, so it cannot be sharded. Use strategy: 'ddp'.`,
      );
    }
  }

  /** The slot of each of the optimizer's parameters, in order. */
  get slots(): Slot[] {
    return this.#inUse ?? parametersOf(this.optimizer).map((parameter) => this.#find(parameter));
  }

  /** Runs `update`, which steps the optimizer. With files it goes a bucket at a time, and keeps one in memory. */
  step(update: () => void): void {
    const { optimizer, settings } = this;
    if (!settings.stateInFiles && !settings.parametersInFiles) return this.#onShards(update);
    const step = optimizer.step.bind(optimizer);
    const undo = overrideMethod(optimizer, 'step', (closure) => {
      const loss = closure?.();
      this.#stepInParts(step);
      return loss as never;
    });
    try {
      this.#onShards(update);
    } finally {
      undo();
    }
  }

  /** The state dict that the optimizer would have in one process. Its tensors are real on rank 0 only. */
  stateDict(allocate: Allocate): State {
    const saved = this.#onShards(() => this.optimizer.stateDict());
    this.slots.forEach((slot, index) => {
      if (index in saved.state) saved.state[index] = this.#gather(slot, saved.state[index], allocate);
    });
    return { ...saved };
  }

  /** Loads this rank's part of the whole state dict that rank 0 has. */
  loadStateDict(saved: State): void {
    const divided = noGradScope(() =>
      isPlainObject(saved.state) ? { ...saved, state: this.#divide(saved.state, saved) } : saved,
    );
    this.#onShards(() => this.optimizer.loadStateDict(divided as never));
    for (const slot of this.slots) this.#offload(slot);
  }

  /** Makes the optimizer an ordinary one: with all the state on rank 0, and none on the others. */
  close(allocate: Allocate): void {
    const { state } = this.optimizer;
    for (const slot of this.slotOf.values()) {
      if (!state.has(slot.shard)) continue;
      const entry = state.get(slot.shard);
      noGradScope(() => {
        const whole = this.#gather(slot, entry, allocate);
        if (this.transport.rank === 0) state.set(slot.parameter, whole);
      });
      state.delete(slot.shard);
    }
    // The shards' state may fill a GPU or a disk, but a user's optimizer or callback may still hold a part of it.
    collectCopiesOf([...this.slotOf.keys()]);
  }

  #find(parameter: Tensor): Slot {
    const slot = this.slotOf.get(parameter);
    if (slot) return slot;
    throw new MisconfigurationError(
      `${this.optimizer.constructor.name}: ${describe(parameter)} was not a parameter of the module when it was ` +
        'sharded. Make it one in the constructor, setup or configureModel, or under Fabric set up a module that holds it.',
    );
  }

  #onShards<T>(body: () => T): T {
    if (this.#inUse) return body();
    const { slots, optimizer } = this;
    for (const slot of slots) this.#adoptState(slot);
    const lists = optimizer.paramGroups.map((group) => [group, group.params] as const);
    for (const [group, params] of lists)
      group.params = params.map((parameter) => this.#find(parameter).shard);
    this.#inUse = slots;
    try {
      return body();
    } finally {
      this.#inUse = undefined;
      for (const [group, params] of lists) group.params = params;
    }
  }

  /** Divides state that the optimizer came with, as from an earlier run or a `loadStateDict` of the user's. */
  #adoptState({ parameter, shard }: Slot): void {
    const { state } = this.optimizer;
    if (!state.has(parameter)) return;
    const own = (whole: Tensor): Tensor =>
      this.transport.slice(whole).to({ device: shard.device, copy: true });
    noGradScope(() => void state.set(shard, mapElementwise(state.get(parameter), parameter, own)));
    state.delete(parameter);
  }

  #gather({ parameter, shard }: Slot, entry: ParamState, allocate: Allocate): ParamState {
    return mapElementwise(entry, shard, (part) =>
      gatherWhole(this.transport, part, parameter.shape, allocate),
    );
  }

  /** What does not fit is passed on as it is, for the optimizer to refuse in its own words. */
  #divide(entries: Record<string, unknown>, { param_groups: groups }: State): Record<string, unknown> {
    const numbers = (isArray(groups) ? groups : []).flatMap((group) =>
      isPlainObject(group) ? group.params : [],
    );
    const divided = { ...entries };
    this.slots.forEach(({ parameter }, index) => {
      const key = String(numbers[index]);
      const entry = entries[key];
      if (!isPlainObject(entry)) return;
      divided[key] = mapElementwise(entry, parameter, (whole) => scatterWhole(this.transport, whole));
    });
    return divided;
  }

  #stepInParts(step: () => void): void {
    const lists = this.optimizer.paramGroups.map((group) => [group, group.params] as const);
    const waiting = scope(() => this.slots.filter(({ shard }) => gradientOf(shard)));
    while (waiting.length > 0) {
      let size = 0;
      const end = waiting.findIndex(({ shard }) => (size += shard.numel()) >= this.settings.bucketSize);
      const part = waiting.splice(0, end + 1 || waiting.length);
      const shards = new Set(part.map(({ shard }) => shard));
      for (const [group, params] of lists) group.params = params.filter((shard) => shards.has(shard));
      step();
      for (const slot of part) this.#offload(slot);
    }
    for (const [group, params] of lists) group.params = params;
  }

  /** Moves a slot's new state into files, and takes the pages of all that is in files out of memory. */
  #offload({ shard }: Slot): void {
    const { optimizer, settings } = this;
    dropMappedPages(shard);
    if (!settings.stateInFiles || !optimizer.state.has(shard)) return;
    mapElementwise(optimizer.state.get(shard), shard, (tensor) => {
      if (dropMappedPages(tensor)) return tensor;
      noGradScope(
        () => void (tensor.data = emptyInFile(tensor.shape, tensor.dtype, settings.folder).copy_(tensor)),
      );
      dropMappedPages(tensor);
      return tensor;
    });
  }
}
