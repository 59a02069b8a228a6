// Serves a model to concurrent callers, from a thread of its own.
import { checkChoice, checkOptions, checkSignal } from '../../common/arguments';
import { checkWhole } from '../../common/ranges';
import { describe, isArray } from '../../common/values';
import { isModule } from '../../nn/members';
import type { Module } from '../../nn/module';
import { defineTravel, refuseDuringImport, type PathLike } from '../../serialization';
import { checkPath } from '../../serialization/input-file';
import { resolveLocation } from '../../storage';
import { closedError, type PredictorError } from './errors';
import type { ServedMethod } from './methods';
import type { PredictorCallOptions, PredictorOptions, PredictorStreamOptions, Settings } from './options';
import { asInput, Batcher, CallTimer, checkHasMethods, defaultMethodOf, Host, outcomeOf } from './parts';
import { pack, settle, snapshotOf, Streams } from './parts';

/** A Predictor's load now, and its counts since it was created. */
export interface PredictorStats {
  /** The predictions that wait for a batch. */
  queued: number;
  /** The streams that are open. */
  streams: number;
  /** The samples for which the model gave a result. */
  predictions: number;
  /** The batches that those came in. */
  batches: number;
  /** How often the thread was started again after it died. */
  restarts: number;
}

/**
 * Runs a copy of a model on another thread, in eval and inference mode, and joins concurrent calls into batches.
 * `Input`, `Output` and `Item` are the caller's word for a sample, its result, and what a stream yields.
 *
 * @example
 * const predictor = await Predictor.create<Float32Array, number[]>(model);
 * const logits = await predictor.predict(pixels);
 */
export class Predictor<Input = unknown, Output = unknown, Item = unknown> {
  readonly #host: Host;
  readonly #batcher: Batcher;
  readonly #streams: Streams;
  readonly #settings: Settings;
  /** What diagnostics call the method that `predict` calls by default. */
  readonly #defaultName: string;
  #closing: Promise<void> | undefined;

  static {
    defineTravel(this, {
      refusal: 'a Predictor, whose thread belongs to this process. Create one where it is used',
    });
  }

  private constructor(host: Host, settings: Settings, defaultName: string) {
    if (!(host instanceof Host))
      throw new TypeError('new Predictor: use await Predictor.create(model, options).');
    this.#host = host;
    this.#batcher = new Batcher(host, settings.batching);
    this.#streams = new Streams(host, settings.maxStreams, settings.name);
    this.#settings = settings;
    this.#defaultName = defaultName;
  }

  /** Starts the thread, and resolves once it can serve. `model` must be able to travel, and is left as it is. */
  static async create<Input = unknown, Output = unknown, Item = unknown>(
    model: Module,
    options: PredictorOptions<Input> = {},
  ): Promise<Predictor<Input, Output, Item>> {
    const call = 'Predictor.create';
    refuseDuringImport(call);
    if (!isModule(model)) {
      throw new TypeError(
        `${call}: expected an nn.Module, received ${describe(model)}. For a checkpoint, pass its model and { ckptPath }.`,
      );
    }
    const settings = settle(model, options);
    const weights = settings.ckptPath && resolveLocation(settings.ckptPath);
    const host = new Host(settings.thread, { ...(await snapshotOf(call, model)), weights });
    await host.thread(call);
    return new Predictor(host, settings, defaultMethodOf(model));
  }

  /** The load now, and the counts so far. */
  get stats(): PredictorStats {
    const { queued, served } = this.#batcher;
    return { queued, streams: this.#streams.size, ...served, restarts: this.#host.starts - 1 };
  }

  /** An error once the GPU is lost, after which every call fails. A health check should read it: that never waits. */
  get fatalError(): PredictorError | undefined {
    return this.#host.fatalError;
  }

  /** The model's result for one sample, which has no batch dimension. Tensors come back as nested arrays. */
  predict(input: Input, options?: PredictorCallOptions): Promise<Output>;
  /** The same for one of `methods`, whose sample and `Result` may be of other types. */
  predict<Result = unknown>(
    input: unknown,
    options: PredictorCallOptions & { method: string },
  ): Promise<Result>;
  async predict<Result>(input: unknown, options?: PredictorCallOptions): Promise<Result> {
    const call = 'Predictor.predict';
    if (options !== undefined) checkOptions(call, options, ['signal', 'method']);
    const signal = checkSignal(call, options?.signal);
    const method =
      options?.method == null ? this.#settings.defaultMethod : this.#methodNamed(call, options.method);
    const timer = new CallTimer(this.#settings.name, 'predict', method.name ?? this.#defaultName);
    try {
      signal?.throwIfAborted();
      if (this.#closing) throw closedError(call);
      const result = await this.#batcher.add(input, method, timer, signal);
      timer.end('ok');
      return result as Result;
    } catch (reason) {
      timer.end(outcomeOf(reason));
      throw reason;
    }
  }

  /**
   * What the model's generator method yields for `input`, as plain data. The generator starts at the first read,
   * stays at most one item ahead of the reader, and is closed when the reader leaves.
   */
  stream(input: unknown, options: PredictorStreamOptions = {}): AsyncGenerator<Item, void> {
    const call = 'Predictor.stream';
    checkOptions(call, options, ['signal', 'method', 'args', 'seed']);
    const { args = [], seed = null } = options;
    const method = options.method ?? this.#settings.streamMethod;
    if (method !== this.#settings.streamMethod) this.#methodNamed(call, method);
    if (!isArray(args)) throw new TypeError(`${call}: args must be an array, received ${describe(args)}.`);
    if (seed !== null) checkWhole(call, 'seed', seed);
    const packed = asInput(call, () => [pack(input, 'input'), ...(pack(args, 'args') as unknown[])]);
    return this.#streams.add(method, packed, seed, checkSignal(call, options.signal)) as AsyncGenerator<
      Item,
      void
    >;
  }

  /**
   * Serves another model, or the weights of a checkpoint, a saved state dict or a safetensors file. The old ones
   * serve until this resolves, and go on if it rejects. Open streams finish with the weights that they began with.
   */
  async update(source: Module | PathLike): Promise<void> {
    const call = 'Predictor.update';
    if (this.#closing) throw closedError(call);
    if (isModule(source)) {
      checkHasMethods(call, source, this.#settings.methods.keys());
      return this.#host.update(call, source);
    }
    if (typeof source !== 'string' && !Object.prototype.toString.call(source).endsWith('URL]'))
      throw new TypeError(
        `${call}: expected an nn.Module or the path of a file, received ${describe(source)}.`,
      );
    return this.#host.update(call, checkPath(call, source));
  }

  /**
   * Refuses new calls, ends open streams with an error, answers the predictions that were accepted, and ends the
   * thread. With `force`, which may follow a plain call, those predictions are rejected instead.
   */
  async close(options: { force?: boolean } = {}): Promise<void> {
    checkOptions('Predictor.close', options, ['force']);
    this.#closing ??= this.#finish();
    if (options.force) {
      this.#batcher.rejectAll();
      await this.#host.end();
    }
    return this.#closing;
  }

  /** Closes the Predictor at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** A name may come from a request, so only those that were listed reach the model. */
  #methodNamed(call: string, name: string): ServedMethod {
    const { methods } = this.#settings;
    if (methods.size === 0)
      throw new TypeError(
        `${call}: ${describe(name)} is not served. List it in the methods of Predictor.create.`,
      );
    return methods.get(checkChoice(call, 'method', name, [...methods.keys()]))!;
  }

  async #finish(): Promise<void> {
    this.#streams.close();
    await this.#batcher.drain();
    await this.#host.drain();
    await this.#host.end();
  }
}
