// Prints the model's layers as `fit` starts.
import { bindArguments, type Arguments } from '../common/arguments';
import { checkWhole } from '../common/ranges';
import { Callback, type LightningModule, type TrainerView } from '../core';
import { summarize, type Summary } from './summarize';

/** Options of {@link ModelSummary}. */
export interface ModelSummaryOptions {
  /** How many levels of layers to list: `-1` for all, 0 for no summary. Default: 1. */
  maxDepth?: number;
}

/** Prints a table of layers and parameters, with shapes if the module has an `exampleInputArray`. */
export class ModelSummary extends Callback {
  override readonly role = 'summary';
  private readonly maxDepth: number;

  constructor(...args: Arguments<ModelSummaryOptions, ['maxDepth']>) {
    super();
    const call = `new ${new.target.name}`;
    this.maxDepth = checkWhole(call, 'maxDepth', bindArguments(call, args, { maxDepth: 1 }).maxDepth, -1);
  }

  override onPretrainRoutineStart(trainer: TrainerView, module: LightningModule): void {
    if (this.maxDepth === 0) return;
    // Every rank runs the example, since a forward pass may take all of them.
    const summary = summarize(module, this.maxDepth);
    if (trainer.isGlobalZero) this.summarize(summary, trainer);
  }

  /** Shows the summary, on rank 0. Override it to send it elsewhere. */
  summarize(summary: Summary, trainer: TrainerView): void {
    trainer.print(summary.toString());
  }
}
