// The base class of optimizers: parameter groups, state, gradients and state dicts.
import { bindArguments, type Arguments } from '../common/arguments';
import { isPlainObject } from '../common/values';
import { defineTravel } from '../serialization';
import { enableGrad, noGrad, scope, zeroGradient, type Tensor } from '../tensor';
import {
  listParams,
  makeGroup,
  type OptimizerParams,
  type ParamGroup,
  type ParamGroupInput,
} from './param-groups';
import { OptimizerState, type ParamState } from './state';
import { pack, unpack, type OptimizerStateDict } from './state-dict';

/** The method through which a scheduler has a task run just before the groups are next read. */
export const beforeNextRead = Symbol('beforeNextRead');

/** Stands for the parameters of an optimizer that `deserialize` is about to fill in. */
const ARRIVING: Tensor[] = [];

/**
 * Updates parameters from their gradients. A subclass passes its options to the constructor and implements
 * {@link update}, or overrides {@link step} as it would in Python.
 */
export abstract class Optimizer<Options extends object = object> {
  /** The options of every group that does not set its own. */
  readonly defaults: Required<Options>;
  /** What is remembered about each parameter. */
  readonly state = new OptimizerState();
  #groups: ParamGroup<Options>[] = [];
  #deferred: (() => void)[] = [];

  constructor(params: OptimizerParams<Options>, defaults: Required<Options>) {
    this.defaults = defaults;
    if (params === ARRIVING) return;
    const items = listParams(new.target.name, params);
    if (items.length === 0) {
      throw new RangeError(
        `${new.target.name}: the list of parameters is empty. Build the model's layers before the optimizer.`,
      );
    }
    for (const group of isPlainObject(items[0]) ? items : [{ params: items }]) {
      this.addParamGroup(group as ParamGroupInput<Options>);
    }
  }

  /** The groups, each with its tensors and options. */
  get paramGroups(): ParamGroup<Options>[] {
    if (this.#deferred.length > 0) for (const task of this.#deferred.splice(0)) task();
    return this.#groups;
  }

  set paramGroups(groups: ParamGroup<Options>[]) {
    this.#groups = groups;
  }

  /** @internal Whether a step calls its closure several times, and steers by the loss that it gets. */
  get reevaluatesLoss(): boolean {
    return false;
  }

  /** @internal Whether each element of a parameter moves by itself, so that a step on a flat shard gives the same result. */
  get isElementwise(): boolean {
    return true;
  }

  /** Adds a group, as when frozen layers start to train. */
  addParamGroup(input: ParamGroupInput<Options>): void {
    const call = this.constructor.name;
    const group = makeGroup(call, input, this.defaults, this.paramGroups) as ParamGroup<Options>;
    this.checkGroup(call, group);
    this.#groups.push(group);
  }

  /** Takes one step. `closure` recomputes the loss and its gradients first, and its result is returned. */
  step<Loss = undefined>(closure?: () => Loss): Loss {
    const loss = closure ? enableGrad(closure) : undefined;
    noGrad(() => {
      for (const group of this.paramGroups) this.update(group);
    });
    return loss as Loss;
  }

  /** Drops the gradients, or with `setToNone: false` fills them with zeros. */
  zeroGrad(...args: Arguments<{ setToNone?: boolean }, ['setToNone']>): void {
    const drop = args.length === 0 || bindArguments('zeroGrad', args, { setToNone: true }).setToNone;
    for (const { params } of this.paramGroups) {
      for (const param of params) {
        if (drop) param.grad = null;
        else zeroGradient(param);
      }
    }
  }

  /** The options and state in PyTorch's layout. The tensors share memory with the live state. */
  stateDict(): OptimizerStateDict {
    return pack(this.paramGroups, this.state, this.defaults);
  }

  /** Takes the options and a copy of the state from `stateDict`. If it does not fit, nothing changes. */
  loadStateDict(stateDict: OptimizerStateDict): void {
    const call = `${this.constructor.name}.loadStateDict`;
    const groups = this.paramGroups;
    const { options, state } = noGrad(() => scope(() => unpack(call, stateDict, groups, this.defaults)));
    groups.forEach((group, i) => this.checkGroup(call, { ...group, ...options[i] }));
    groups.forEach((group, i) => Object.assign(group, options[i]));
    this.state.clear();
    for (const [param, entry] of state) this.state.set(param, entry);
  }

  /** Moves the parameters of `group`. It runs without gradients. */
  protected update(_group: ParamGroup<Options>): void {
    throw new TypeError(
      `${this.constructor.name}: an optimizer must implement update(group) or step(closure).`,
    );
  }

  /** Throws if a new or loaded group's options are out of range. */
  protected checkGroup(_call: string, _group: ParamGroup<Options>): void {}

  /** @internal */
  [beforeNextRead](task: () => void): void {
    this.#deferred.push(task);
  }
}

defineTravel<Optimizer, { groups: ParamGroup[]; entries: [Tensor, ParamState][] }>(Optimizer, {
  staysBehind: ['state'],
  blank: (cls) => Reflect.construct(Optimizer, [ARRIVING, {}], cls) as Optimizer,
  getState: ({ paramGroups, state }) => ({
    groups: paramGroups,
    entries: [...state].map(([param, entry]) => [param, { ...entry }]),
  }),
  setState(optimizer, { groups, entries }) {
    optimizer.paramGroups = groups;
    for (const [param, entry] of entries) optimizer.state.set(param, entry);
  },
});
