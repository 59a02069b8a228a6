// Freezes parts of a model, and lets them train from some epoch on.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import { Callback, type LightningModule, type State, type TrainerFn, type TrainerView } from '../core';
import { Module } from '../nn';
import { BatchNorm } from '../nn/layers/batch-norm';
import type { Optimizer } from '../optim';
import type { Tensor } from '../tensor';

/** A module, or any nesting of lists of them. */
export type Modules = Module | Iterable<Modules>;

/** Options of {@link BaseFinetuning.unfreezeAndAddParamGroup}. */
export interface UnfreezeOptions {
  optimizer: Optimizer;
  /** The new group's rate. Default: the first group's, divided by `initialDenomLr`. */
  lr?: number | null;
  /** Default: 10. */
  initialDenomLr?: number;
  /** Whether batch normalization's parameters join the group. Default: true. */
  trainBn?: boolean;
}

type FreezeArguments = Arguments<{ trainBn?: boolean }, ['trainBn']>;
type UnfreezeArguments = Arguments<UnfreezeOptions, ['optimizer', 'lr', 'initialDenomLr', 'trainBn']>;

/** An optimizer's group as it is saved: PyTorch's options, and the parameters by name. */
type SavedGroup = State & { params: string[]; lr: number };

/**
 * Base class of fine-tuning schedules: implement {@link freezeBeforeTraining} and {@link finetuneFunction}.
 * Give the optimizer only the parameters that require gradients. A resumed run gets back the groups that were
 * added, and what was frozen.
 */
export abstract class BaseFinetuning extends Callback {
  /** Each optimizer's groups, by its index. */
  private groups: Record<number, SavedGroup[]> = {};
  /** The names of the parameters that do not train, and of the batch norms whose statistics stand still. */
  private frozen: string[] | undefined;

  /** Freezes what is not to train at first. It runs before `configureOptimizers`. */
  abstract freezeBeforeTraining(module: LightningModule): void;

  /** Unfreezes what is due. It runs as each epoch starts, once for each optimizer. */
  abstract finetuneFunction(module: LightningModule, epoch: number, optimizer: Optimizer): void;

  /** The layers below `modules` that have no children, or have parameters of their own. */
  static flattenModules(modules: Modules): Module[] {
    if (modules instanceof Module) {
      const isLayer = (layer: Module): boolean =>
        layer.children().length === 0 || layer.parameters(false).length > 0;
      return modules.modules().filter(isLayer);
    }
    if (typeof modules !== 'object' || !modules?.[Symbol.iterator]) {
      throw new TypeError(
        `BaseFinetuning: expected a module or a list of them, received ${describe(modules)}.`,
      );
    }
    return [...modules].flatMap((item) => BaseFinetuning.flattenModules(item));
  }

  /** The parameters whose `requiresGrad` is as given, leaving out batch norms' unless `trainBn`. */
  static filterParams(
    modules: Modules,
    ...args: Arguments<{ trainBn?: boolean; requiresGrad?: boolean }, ['trainBn', 'requiresGrad']>
  ): Tensor[] {
    const { trainBn, requiresGrad } = bindArguments('filterParams', args, {
      trainBn: true,
      requiresGrad: true,
    });
    const layers = BaseFinetuning.flattenModules(modules).filter(
      (layer) => trainBn || !(layer instanceof BatchNorm),
    );
    const parameters = new Set(layers.flatMap((layer) => layer.parameters(false)));
    return [...parameters].filter((parameter) => parameter.requiresGrad === requiresGrad);
  }

  /** Lets everything below `modules` train. */
  static makeTrainable(modules: Modules): void {
    for (const layer of BaseFinetuning.flattenModules(modules)) setTrainable(layer, true);
  }

  /** Freezes one module's own parameters, and a batch norm's statistics. */
  static freezeModule(module: Module): void {
    setTrainable(module, false);
  }

  /** Freezes everything below `modules`, apart from batch norms if `trainBn`, as it is by default. */
  static freeze(modules: Modules, ...args: FreezeArguments): void {
    const { trainBn } = bindArguments('freeze', args, { trainBn: true });
    for (const layer of BaseFinetuning.flattenModules(modules))
      setTrainable(layer, trainBn && layer instanceof BatchNorm);
  }

  /** Those of `params` that the optimizer does not have yet. */
  static filterOnOptimizer(optimizer: Optimizer, params: Iterable<Tensor>): Tensor[] {
    const known = new Set(optimizer.paramGroups.flatMap((group) => group.params));
    return [...params].filter((parameter) => !known.has(parameter));
  }

  /** Lets `modules` train, as a new group of the optimizer. */
  static unfreezeAndAddParamGroup(modules: Modules, ...args: UnfreezeArguments): void {
    const call = 'unfreezeAndAddParamGroup';
    const defaults = { optimizer: required, lr: null, initialDenomLr: 10, trainBn: true };
    const { optimizer, lr, initialDenomLr, trainBn } = bindArguments<UnfreezeOptions>(call, args, defaults);
    const frozen = BaseFinetuning.filterParams(modules, trainBn, false);
    BaseFinetuning.makeTrainable(modules);
    if (BaseFinetuning.filterOnOptimizer(optimizer, frozen).length < frozen.length) {
      warn(
        `${call}: the optimizer already has some of these parameters, which keep their group's rate. ` +
          'Build it from this.parameters().filter((p) => p.requiresGrad).',
      );
    }
    const params = BaseFinetuning.filterOnOptimizer(optimizer, BaseFinetuning.filterParams(modules, trainBn));
    if (params.length > 0)
      optimizer.addParamGroup({ params, lr: lr ?? optimizer.paramGroups[0].lr / initialDenomLr });
  }

  /** The static method of this name, within reach of `this`. */
  freeze(modules: Modules, ...args: FreezeArguments): void {
    BaseFinetuning.freeze(modules, ...args);
  }

  /** The static method of this name, within reach of `this`. */
  makeTrainable(modules: Modules): void {
    BaseFinetuning.makeTrainable(modules);
  }

  /** The static method of this name, within reach of `this`. */
  unfreezeAndAddParamGroup(modules: Modules, ...args: UnfreezeArguments): void {
    BaseFinetuning.unfreezeAndAddParamGroup(modules, ...args);
  }

  override stateDict(): State {
    return { internal_optimizer_metadata: { ...this.groups }, frozen: this.frozen };
  }

  override loadStateDict(state: State): void {
    this.groups = { ...(state.internal_optimizer_metadata as typeof this.groups) };
    this.frozen = state.frozen as string[] | undefined;
  }

  override setup(trainer: TrainerView, module: LightningModule, stage: TrainerFn): void {
    if (stage !== 'fit') return;
    if (trainer.globalStep === 0) this.loadStateDict({});
    this.freezeBeforeTraining(module);
  }

  /** Puts back the groups of an earlier run, before the optimizers get their state. */
  override onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): void {
    const parameters = new Map<string, Tensor>(module.namedParameters());
    const find = (name: string): Tensor => {
      const parameter = parameters.get(name);
      if (parameter) return parameter;
      throw new MisconfigurationError(
        `${this.constructor.name}: the checkpoint trains '${name}', which this model lacks.`,
      );
    };
    for (const [index, optimizer] of trainer.optimizers.entries()) {
      for (const [i, { params: names, lr }] of (this.groups[index] ?? []).entries()) {
        const params = names.map(find);
        if (i < optimizer.paramGroups.length) optimizer.paramGroups[i].params = params;
        // Lightning does not save what is frozen, but a group that was added was added to train.
        else optimizer.addParamGroup({ params: params.map((parameter) => parameter.requiresGrad_()), lr });
      }
    }
    if (!this.frozen) return;
    const frozen = new Set(this.frozen);
    for (const [name, parameter] of parameters) parameter.requiresGrad = !frozen.has(name);
    for (const [name, layer] of batchNorms(module)) layer.trackRunningStats = !frozen.has(name);
  }

  override onTrainEpochStart(trainer: TrainerView, module: LightningModule): void {
    const names = new Map<Tensor, string>(
      module.namedParameters().map(([name, parameter]) => [parameter, name]),
    );
    for (const [index, optimizer] of trainer.optimizers.entries()) {
      this.finetuneFunction(module, trainer.currentEpoch, optimizer);
      this.groups[index] = optimizer.stateDict().param_groups.map((options, i) => {
        const { params, lr } = optimizer.paramGroups[i];
        return { ...options, lr, params: params.flatMap((parameter) => names.get(parameter) ?? []) };
      });
    }
    this.frozen = [
      ...[...names].flatMap(([parameter, name]) => (parameter.requiresGrad ? [] : name)),
      ...batchNorms(module).flatMap(([name, layer]) => (layer.trackRunningStats ? [] : name)),
    ];
  }
}

function setTrainable(layer: Module, trainable: boolean): void {
  if (layer instanceof BatchNorm) layer.trackRunningStats = trainable && layer.runningMean !== null;
  for (const parameter of layer.parameters(false)) parameter.requiresGrad = trainable;
}

/** The batch norms of `module`, with their names. */
export function batchNorms(module: Module): [string, BatchNorm][] {
  return module.namedModules().filter((entry): entry is [string, BatchNorm] => entry[1] instanceof BatchNorm);
}
