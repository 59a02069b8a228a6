// One version of the model, in its thread: how it is built, and how it runs a batch or a generator.
import { StepCompiler } from '../../capture';
import { messageOf } from '../../common/errors';
import { markHandled } from '../../common/promises';
import { runNow, wait } from '../../common/task';
import { describe, isArray, isThenable } from '../../common/values';
import { LightningModule } from '../../core';
import { transferBatch } from '../../core/batch-transfer';
import { buildModel } from '../../core/build-model';
import type { ModuleHooks } from '../../core/module-hooks';
import { collate } from '../../data/collate';
import { moveBatch } from '../../data/transfer';
import { markedMode } from '../../nn/compile';
import { noteIdRanges } from '../../nn/functional/id-range';
import type { Module } from '../../nn/module';
import type { PrecisionPlugin } from '../../plugins';
import { precisionPluginFor } from '../../plugins/precision/names';
import { deserialize } from '../../serialization';
import { backendOf, endStep, inferenceMode, mapTensors } from '../../tensor';
import { PredictorError } from './errors';
import { differingHparams, withHparamsOf } from './hparams';
import type { ServedMethod } from './methods';
import type { ThreadSettings } from './options';
import type { Snapshot } from './snapshot';
import { holdsTensor, splitOutput } from './split-output';
import { applyWeights, type Weights } from './weights';
import { unpack } from './wire';

/** Runs `configureModel`, which may load what does not travel. A model that had been built keeps its weights. */
async function configure(model: ModuleHooks, wasBuilt: boolean): Promise<void> {
  const state = wasBuilt && mapTensors(model.stateDict(), (tensor) => tensor.clone());
  await buildModel(model);
  if (state) await applyWeights(model, { state });
}

type Collation = Omit<ServedMethod, 'collateFn'>;

/** A model that is ready to serve. */
export class ServedModel {
  readonly #precision: PrecisionPlugin;
  #compiler: StepCompiler | undefined;
  #batches = 0;

  private constructor(
    private readonly model: Module,
    private readonly settings: ThreadSettings,
    /** The hyperparameters that differ from its checkpoint's. It is empty if the option `hparams` was given. */
    readonly differingHparams: string[],
  ) {
    this.#precision = precisionPluginFor('Predictor', settings.precision);
    this.#precision.setup(settings.device);
  }

  /** Builds a new copy, so that whatever goes wrong leaves the one that is serving as it is. */
  static async build(
    snapshot: Snapshot,
    weights: Weights | undefined,
    settings: ThreadSettings,
  ): Promise<ServedModel> {
    const sent = await deserialize<Module>(snapshot.model, { mapLocation: settings.device });
    const model = settings.hparams === 'checkpoint' ? withHparamsOf(weights, sent) : sent;
    const served = new ServedModel(model, settings, settings.hparams ? [] : differingHparams(weights, model));
    if (model instanceof LightningModule) await configure(model, snapshot.isBuilt && model === sent);
    served.#precision.convertModule(model);
    if (weights) await applyWeights(model, weights);
    model.to(settings.device);
    if (model instanceof LightningModule) await model.onPredictModelEval();
    else model.eval();
    const mode = markedMode(model);
    served.#compiler = mode && new StepCompiler(mode);
    return served;
  }

  /** The results for packed samples. */
  predictSamples(method: Collation, samples: unknown[]): unknown[] {
    return this.#predict(method.name, () => this.#collate(method, samples), samples.length);
  }

  /** The results for a packed batch of `size` samples. */
  predictBatch(method: string | null, batch: unknown, size: number): unknown[] {
    return this.#predict(method, () => unpack(batch), size);
  }

  /** Calls the generator method `key`. */
  open(key: string, args: unknown[]): Iterator<unknown> {
    const { model } = this;
    const name = `${model.constructor.name}.${key}`;
    const method: unknown = Reflect.get(model, key);
    if (typeof method !== 'function')
      throw new TypeError(
        `there is no ${name} to stream from. Define that generator method, or set streamMethod.`,
      );
    const placed = this.#toDevice(this.#precision.convertInput(unpack(args))) as unknown[];
    const [items] = this.inModes(() => [method.apply(model, placed) as unknown]);
    if (typeof items === 'object' && items !== null && Symbol.iterator in items)
      return (items as Iterable<unknown>)[Symbol.iterator]();
    void markHandled(items);
    throw new TypeError(`${name} gave ${describe(items)}. Make it a generator that is not async.`);
  }

  /** Runs `body` in inference mode, at the Predictor's precision. */
  inModes<T>(body: () => T): T {
    return inferenceMode(() => this.#precision.forwardContext(body));
  }

  #predict(method: string | null, makeBatch: () => unknown, size: number): unknown[] {
    try {
      return splitOutput(this.#forward(method, makeBatch), size);
    } finally {
      endStep();
    }
  }

  #forward(method: string | null, makeBatch: () => unknown): unknown {
    const batch = this.#prepare(makeBatch());
    const step = (): unknown => this.#step(method, batch);
    const [output] = this.inModes(() => [this.#compiler ? this.#compiler.run(step) : step()]);
    if (!isThenable(output)) return output;
    void markHandled(output);
    throw new TypeError(
      'it returned a promise. Make it synchronous, and load what it needs in configureModel.',
    );
  }

  /** Each sample is wrapped in a field, because `collate` reads a bare array of numbers as a tuple and not a vector. */
  #collate({ dtypes, padding }: Collation, samples: unknown[]): unknown {
    try {
      const fields = samples.map((sample) => ({ input: unpack(sample) }));
      const options = { dtypes: { input: dtypes }, padding: { input: padding } };
      return (collate(fields, options, { call: '' }) as { input: unknown }).input;
    } catch (error) {
      throw new PredictorError('input', messageOf(error).replace(/^: (?:field '(.*?)' of sample 0)?/, '$1'));
    }
  }

  /** The steps that `trainer.predict` takes between its loader and `predictStep`. */
  #prepare(collated: unknown): unknown {
    const { model } = this;
    const batch = this.#precision.convertInput(collated);
    if (!(model instanceof LightningModule)) return this.#toDevice(batch);
    const transfer = transferBatch(batch, 0, {
      device: this.settings.device,
      move: (each) => this.#toDevice(each),
      ownerOf: (hook) => (model[hook] ? model : undefined),
      call: (owner, hook, args) => {
        const result = (owner[hook] as (...args: unknown[]) => unknown)(...args);
        // Here a hook that changes the batch in place need not return it.
        return wait(result ?? (hook === 'transferBatchToDevice' ? this.#toDevice(args[0]) : args[0]));
      },
    });
    const refusal = (): Error => new TypeError('a transfer hook returned a promise. Make it synchronous.');
    return inferenceMode(() => runNow(transfer, refusal));
  }

  #step(method: string | null, batch: unknown): unknown {
    const { model } = this;
    if (model instanceof LightningModule && (method ?? 'predictStep') === 'predictStep')
      return model.predictStep(batch, this.#batches++, 0);
    // Text comes as an array too, with an item for each sample.
    const args = isArray(batch) && holdsTensor(batch) ? batch : [batch];
    return (Reflect.get(model, method ?? 'forward') as Module['forward']).apply(model, [...args]);
  }

  #toDevice(batch: unknown): unknown {
    const { device } = this.settings;
    if (backendOf(device).isHost) return batch;
    const moved = moveBatch(batch, device);
    noteIdRanges(batch, moved);
    return moved;
  }
}
