// The usual fine-tuning schedule: first the head alone, then the backbone too, at a rate that catches up.
import { bindArguments, type Arguments } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { checkRange, checkWhole } from '../common/ranges';
import type { LightningModule, State } from '../core';
import { Module } from '../nn';
import type { Optimizer } from '../optim';
import { BaseFinetuning } from './finetuning';

/** Options of {@link BackboneFinetuning}. */
export interface BackboneFinetuningOptions {
  /** Default: 10. */
  unfreezeBackboneAtEpoch?: number;
  /** What the backbone's rate is multiplied by in each later epoch, counted from 1. Default: 2. */
  lambdaFunc?: ((epoch: number) => number) | null;
  /** The backbone's first rate, as a share of the head's. Default: 0.1. */
  backboneInitialRatioLr?: number;
  /** The backbone's first rate itself. */
  backboneInitialLr?: number | null;
  /** Never let it pass the head's. Default: true. */
  shouldAlign?: boolean;
  /** Passed on to `unfreezeAndAddParamGroup`. Default: 10. */
  initialDenomLr?: number;
  /** Whether batch normalization's parameters join the backbone's group. Default: true. */
  trainBn?: boolean;
  /** Print both rates. Default: false. */
  verbose?: boolean;
  /** To this many decimals. Default: 12. */
  rounding?: number;
}

/** Freezes the module's field `backbone` until an epoch, and then trains it as a parameter group of its own. */
export class BackboneFinetuning extends BaseFinetuning {
  /** The backbone's rate in the last epoch, once it trains. */
  previousBackboneLr: number | undefined;
  private readonly options: Required<BackboneFinetuningOptions>;

  constructor(
    ...args: Arguments<
      BackboneFinetuningOptions,
      [
        'unfreezeBackboneAtEpoch',
        'lambdaFunc',
        'backboneInitialRatioLr',
        'backboneInitialLr',
        'shouldAlign',
        'initialDenomLr',
        'trainBn',
        'verbose',
        'rounding',
      ]
    >
  ) {
    super();
    const call = `new ${new.target.name}`;
    this.options = bindArguments<BackboneFinetuningOptions>(call, args, {
      unfreezeBackboneAtEpoch: 10,
      lambdaFunc: null,
      backboneInitialRatioLr: 0.1,
      backboneInitialLr: null,
      shouldAlign: true,
      initialDenomLr: 10,
      trainBn: true,
      verbose: false,
      rounding: 12,
    });
    checkWhole(call, 'unfreezeBackboneAtEpoch', this.options.unfreezeBackboneAtEpoch);
    checkRange(call, 'backboneInitialRatioLr', this.options.backboneInitialRatioLr);
    checkRange(call, 'backboneInitialLr', this.options.backboneInitialLr ?? 0);
    checkWhole(call, 'rounding', this.options.rounding, 0, 100);
  }

  override stateDict(): State {
    return { ...super.stateDict(), previous_backbone_lr: this.previousBackboneLr ?? null };
  }

  override loadStateDict(state: State): void {
    super.loadStateDict(state);
    this.previousBackboneLr = (state.previous_backbone_lr as number | null) ?? undefined;
  }

  freezeBeforeTraining(module: LightningModule): void {
    this.freeze(this.backboneOf(module));
  }

  finetuneFunction(module: LightningModule, epoch: number, optimizer: Optimizer): void {
    const { unfreezeBackboneAtEpoch, backboneInitialLr, backboneInitialRatioLr, lambdaFunc } = this.options;
    const { shouldAlign, initialDenomLr, trainBn, verbose, rounding } = this.options;
    if (epoch < unfreezeBackboneAtEpoch) return;
    const headLr = optimizer.paramGroups[0].lr;
    let lr: number;
    if (epoch === unfreezeBackboneAtEpoch || this.previousBackboneLr === undefined) {
      lr = backboneInitialLr ?? headLr * backboneInitialRatioLr;
      this.unfreezeAndAddParamGroup(this.backboneOf(module), optimizer, lr, { initialDenomLr, trainBn });
    } else {
      lr = Math.min(
        this.previousBackboneLr * (lambdaFunc?.(epoch + 1) ?? 2),
        shouldAlign ? headLr : Infinity,
      );
      // With one group the backbone is in the head's, whose rate is not this callback's to change.
      const { paramGroups } = optimizer;
      if (paramGroups.length > 1) paramGroups[paramGroups.length - 1].lr = lr;
    }
    this.previousBackboneLr = lr;
    if (verbose)
      module.print(`Current lr: ${+headLr.toFixed(rounding)}, backbone lr: ${+lr.toFixed(rounding)}`);
  }

  private backboneOf(module: LightningModule): Module {
    const backbone: unknown = Reflect.get(module, 'backbone');
    if (backbone instanceof Module) return backbone;
    throw new MisconfigurationError(
      `${this.constructor.name}: ${module.constructor.name} needs a module in its field 'backbone', built in its constructor.`,
    );
  }
}
