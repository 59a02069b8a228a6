// The usual recipe for fine-tuning, so that it needs no class of the user's.
import { bindArguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isPlainObject } from '../common/values';
import { LightningModule, type OptimizerConfiguration } from '../core';
import { AdamW, lrScheduler } from '../optim';
import type { Tensor } from '../tensor';
import { ModelWithHead } from './heads';
import type { ModelInputs, ModelOutput } from './inputs';
import { LanguageModel } from './language-models';
import { IGNORED_LABEL } from './losses';

/** Options of {@link FineTuner}. */
export interface FineTunerOptions {
  /** The highest learning rate. Default 5e-5. */
  lr?: number;
  /** The decay of matrices. Biases and norms have none. Default 0. */
  weightDecay?: number;
  /** The steps in which the rate rises from 0. Default 0. */
  warmupSteps?: number;
}

function bindOptions(options: FineTunerOptions): Required<FineTunerOptions> {
  const call = 'new FineTuner';
  const bound = bindArguments<FineTunerOptions>(call, [options], {
    lr: 5e-5,
    weightDecay: 0,
    warmupSteps: 0,
  });
  for (const name of ['lr', 'weightDecay'] as const) checkRange(call, name, bound[name]);
  checkWhole(call, 'warmupSteps', bound.warmupSteps);
  return bound;
}

/**
 * Trains a model on its own loss, with AdamW at a rate that falls linearly to 0. A batch is the object that the
 * model's `forward` takes. It logs `train_loss`, `val_loss` and `test_loss`, and a classifier's `val_acc` and `test_acc`.
 *
 * @example
 * await new Trainer({ maxEpochs: 3 }).fit(new FineTuner(model, { lr: 1e-4 }), loader);
 */
export class FineTuner<Model extends ModelWithHead = ModelWithHead> extends LightningModule<
  Required<FineTunerOptions>
> {
  model: Model;

  /** Puts `model` in training mode. */
  constructor(model: Model, options: FineTunerOptions = {}) {
    super(bindOptions(options));
    // `loadFromCheckpoint` passes the hparams first.
    if (isPlainObject(model) && 'warmupSteps' in model) {
      throw new TypeError(
        'new FineTuner: the first argument must be the model, which a checkpoint cannot rebuild. Make the FineTuner as ' +
          "for training, and call its loadStateDict with the checkpoint's state_dict.",
      );
    }
    if (!(model instanceof ModelWithHead))
      throw new TypeError(`new FineTuner: expected a model with a head, received ${describe(model)}.`);
    this.model = model.train();
  }

  override forward(inputs: ModelInputs): ModelOutput {
    return this.model.forward(inputs);
  }

  override trainingStep(batch: ModelInputs): Tensor {
    const { loss } = this.withLoss(batch);
    this.log('train_loss', loss, { progBar: true });
    return loss;
  }

  override validationStep(batch: ModelInputs): void {
    this.evaluate('val', batch);
  }

  override testStep(batch: ModelInputs): void {
    this.evaluate('test', batch);
  }

  override configureOptimizers(): OptimizerConfiguration {
    const { lr, weightDecay, warmupSteps } = this.hparams;
    const trainable = this.parameters().filter(({ requiresGrad }) => requiresGrad);
    const groups = [
      { params: trainable.filter(({ ndim }) => ndim > 1), weightDecay },
      { params: trainable.filter(({ ndim }) => ndim <= 1), weightDecay: 0 },
    ];
    const optimizer = new AdamW(
      groups.filter(({ params }) => params.length > 0),
      { lr },
    );
    const steps = this.trainer.estimatedSteppingBatches;
    // A run whose end is unknown keeps its rate.
    const decay = (step: number): number =>
      Number.isFinite(steps) && steps > 0 ? 1 - step / Math.max(1, steps - warmupSteps) : 1;
    const share = (step: number): number =>
      step < warmupSteps ? step / warmupSteps : Math.max(0, decay(step - warmupSteps));
    return {
      optimizer,
      lrScheduler: { scheduler: new lrScheduler.LambdaLR(optimizer, share), interval: 'step' },
    };
  }

  private withLoss(batch: ModelInputs): ModelOutput & { loss: Tensor } {
    const { loss, logits } = this.forward(batch);
    if (loss) return { loss, logits };
    throw new TypeError(`FineTuner: a batch must be an object with labels, received ${describe(batch, 1)}.`);
  }

  private evaluate(stage: string, batch: ModelInputs): void {
    const { loss, logits } = this.withLoss(batch);
    const options = { progBar: true, syncDist: true };
    this.log(`${stage}_loss`, loss, options);
    const problem = this.model.config.problem_type ?? 'single_label_classification';
    if (this.model instanceof LanguageModel || problem !== 'single_label_classification') return;
    const labels = batch.labels!.flatten();
    const counted = labels.ne(IGNORED_LABEL).sum().item();
    if (counted === 0) return;
    this.log(`${stage}_acc`, logits.argmax(-1).flatten().eq(labels).sum().div(counted), {
      ...options,
      batchSize: counted,
    });
  }
}
