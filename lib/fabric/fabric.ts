// Fabric: a table of contents. `lifecycle.ts` starts and ends its ranks, and `placements.ts` knows where its modules
// are. `setup.ts` prepares a user's objects, for which `module.ts`, `optimizer.ts` and `loader.ts` make stand-ins.
import type { Accelerator } from '../accelerators';
import type { CompileStats } from '../capture';
import { bindArguments, bindContext, checkChoice, checkFunction, nameArguments } from '../common/arguments';
import type { Arguments, ContextArguments } from '../common/arguments';
import { run, wait, type Task } from '../common/task';
import { describe, isPlainObject, isThenable } from '../common/values';
import { warnOnce } from '../common/warn';
import type { Awaitable, BackwardOptions, FabricView, Logger, Nullable, ReduceFx, State } from '../core';
import { allGather, allReduce, type AllGatherOptions, type AsTensors } from '../core/all-gather';
import { seedEverything } from '../core/seed';
import type { DataLoader } from '../data';
import { moveBatch } from '../data/transfer';
import type { ProcessGroup } from '../distributed';
import { checkStep, readMetrics, type MetricValue } from '../loggers/values';
import { Module } from '../nn';
import { Optimizer } from '../optim';
import { defineTravel, registerBuiltIns, type PathLike } from '../serialization';
import type { Strategy } from '../strategies';
import { builderOf, type InitModuleOptions } from '../strategies/init-module';
import { checkTensor, runSynchronously, type Device, type Tensor } from '../tensor';
import type { FabricLoadOptions, SaveFilter } from './checkpoints';
import type { ClipGradientsOptions } from './clipping';
import type { FabricDataLoader, SetupDataloadersOptions } from './loader';
import type { FabricModule } from './module';
import type { FabricOptimizer } from './optimizer';
import type { FabricOptions } from './options';
import { Checkpoints, clipGradients, Lifecycle, readOptions, Setup, splitOptions } from './parts';
import type { SetupModuleOptions } from './setup';
import type { Launch } from './spawn';
import { unwrap } from './wrappers';

/** Options of `allReduce`. */
export interface AllReduceOptions {
  /** The ranks that take part. Default: all. */
  group?: ProcessGroup | null;
  /** Default: `'mean'`. `null` is `'sum'`. */
  reduceOp?: ReduceFx | 'avg' | null;
}

type LogStep = number | null | { step?: number | null };
type Optimizers = readonly [Optimizer, ...Optimizer[]];
type SetUp<All extends readonly Optimizer[]> = { -readonly [I in keyof All]: FabricOptimizer<All[I]> };
type Loader = Pick<DataLoader, 'dataset' | 'batchSampler'>;
type Loaders = readonly [Loader, Loader, ...Loader[]];
type SetUpLoaders<All> = { -readonly [I in keyof All]: FabricDataLoader<All[I]> };

/**
 * Runs a training loop of your own on the hardware, and at the precision, that its options select.
 *
 * @example
 * const fabric = new Fabric({ devices: 2, strategy: 'fsdp' });
 * await fabric.launch();
 * [model, optimizer] = await fabric.setup(model, optimizer);
 * for await (const [x, y] of fabric.setupDataloaders(loader)) {
 *   optimizer.zeroGrad();
 *   fabric.backward(F.mseLoss(model.forward(x), y));
 *   optimizer.step();
 * }
 */
export class Fabric implements FabricView {
  readonly #options: FabricOptions;
  readonly #strategy: Strategy;
  readonly #callbacks: object[];
  readonly #loggers: readonly Logger[];
  readonly #lifecycle: Lifecycle;

  static {
    defineTravel(this, { refusal: 'a Fabric, and each process has its own. Use the one that launch passes' });
  }

  constructor(options: FabricOptions = {}) {
    const { strategy, callbacks, loggers } = readOptions(options);
    this.#options = { ...options, strategy, accelerator: strategy.accelerator };
    this.#strategy = strategy;
    this.#callbacks = callbacks;
    this.#loggers = loggers;
    this.#lifecycle = new Lifecycle(strategy, loggers);
    const main = this.run.bind(this);
    const launchMain = (...args: never[]): unknown =>
      this.#lifecycle.run(this.#launch('run', args), () => main(...args));
    Object.defineProperty(this, 'run', { value: launchMain, writable: true, configurable: true });
  }

  /** The same as the function `seedEverything`. */
  static seedEverything(...args: Parameters<typeof seedEverything>): number {
    return seedEverything(...args);
  }

  /** The same as the function `seedEverything`. */
  seedEverything(...args: Parameters<typeof seedEverything>): number {
    return seedEverything(...args);
  }

  // Where this process stands.

  /** The kind of device. */
  get accelerator(): Accelerator {
    return this.#strategy.accelerator;
  }

  /** What the `strategy` option selected, with the precision plugin and the other plugins. */
  get strategy(): Strategy {
    return this.#strategy;
  }

  get device(): Device {
    return this.#strategy.rootDevice;
  }

  get globalRank(): number {
    return this.#strategy.globalRank;
  }

  get localRank(): number {
    return this.#strategy.localRank;
  }

  get nodeRank(): number {
    return this.#strategy.nodeRank;
  }

  get worldSize(): number {
    return this.#strategy.worldSize;
  }

  get isGlobalZero(): boolean {
    return this.#strategy.isGlobalZero;
  }

  get loggers(): readonly Logger[] {
    return this.#loggers;
  }

  get logger(): Logger | undefined {
    return this.#loggers[0];
  }

  /** What has become of this rank's steps, if `torch.compile` has marked a module. */
  get compileStats(): CompileStats {
    return this.#lifecycle.compilation.stats;
  }

  // The life of the ranks.

  /** Starts the other ranks, each of which runs the script again, and resolves once all have reached this call. */
  launch(): Promise<void>;
  /** Starts the other ranks, runs `main` on each, and ends with {@link teardown}. It gives this rank's result. */
  launch<Args extends unknown[], T>(
    main: (fabric: this, ...args: Args) => Awaitable<T>,
    ...args: Args
  ): Promise<T>;
  async launch(main?: (fabric: this, ...args: unknown[]) => unknown, ...args: unknown[]): Promise<unknown> {
    const launch = this.#launch(main, args);
    if (main === undefined) return this.#lifecycle.launch(launch);
    checkFunction('Fabric.launch', 'main', main);
    return this.#lifecycle.run(launch, () => main(this, ...args));
  }

  /** A subclass may put its loop here. Calling it launches that method, as `launch` does a function. */
  run(..._args: never[]): unknown {
    return undefined;
  }

  /** Waits for the other ranks, finalizes the loggers, and leaves whole, ordinary modules. Every rank calls it. */
  teardown(): Promise<void> {
    return this.#lifecycle.teardown();
  }

  // Setting up.

  /**
   * Runs a function that builds a model in the precision's dtype, and gives its result. Under a strategy that shards
   * parameters, each is divided soon after it is made, so the model is never whole on one rank.
   *
   * @example
   * const model = fabric.initModule(() => new Large());
   */
  initModule<T>(...args: ContextArguments<InitModuleOptions, ['emptyInit'], () => T>): T {
    const call = 'Fabric.initModule';
    const placements = this.#lifecycle.placements(call);
    const built = placements.build(builderOf<T>(call, this.#strategy, args));
    const place = (made: T): T =>
      made instanceof Module && !placements.sharded ? made.to(this.device) : made;
    return (isThenable(built) ? built.then(place) : place(built)) as T;
  }

  /** @deprecated Use {@link initModule}. */
  shardedModel<T>(build: () => T): T {
    return this.initModule(build);
  }

  /** Runs a function that makes tensors in the precision's dtype, and gives its result on this rank's device. */
  initTensor<T>(create: () => T): T {
    const make = (): T => runSynchronously('Fabric.initTensor', create);
    return this.toDevice(this.#strategy.precisionPlugin.initContext(make));
  }

  /** Prepares a module and its optimizers for the strategy and the precision. Use what it returns in their place. */
  setup<M extends Module>(module: M, options?: SetupModuleOptions): Promise<FabricModule<M>>;
  setup<M extends Module, All extends Optimizers>(
    module: M,
    ...optimizers: All
  ): Promise<[FabricModule<M>, ...SetUp<All>]>;
  setup<M extends Module, All extends Optimizers, Scheduler extends object>(
    module: M,
    ...args: [...All, SetupModuleOptions & { scheduler: Scheduler }]
  ): Promise<[FabricModule<M>, ...SetUp<All>, Scheduler]>;
  setup<M extends Module, All extends Optimizers>(
    module: M,
    ...args: [...All, SetupModuleOptions]
  ): Promise<[FabricModule<M>, ...SetUp<All>]>;
  async setup(module: Module, ...args: unknown[]): Promise<unknown> {
    const call = 'Fabric.setup';
    const [given, named] = splitOptions(call, Optimizer, args);
    const { scheduler, moveToDevice } = bindArguments(call, named, { scheduler: null, moveToDevice: true });
    if (scheduler && given.length === 0)
      throw new TypeError(`${call}: a scheduler needs its optimizer. Pass both.`);
    const [wrapper, optimizers] = await this.#setup(call).module(module, given, moveToDevice);
    await this.call('onAfterSetup', { fabric: this, module: wrapper });
    return optimizers.length === 0 ? wrapper : [wrapper, ...optimizers, ...(scheduler ? [scheduler] : [])];
  }

  /** {@link setup} for a module alone. */
  async setupModule<M extends Module>(
    module: M,
    ...args: Arguments<SetupModuleOptions, ['moveToDevice']>
  ): Promise<FabricModule<M>> {
    const call = 'Fabric.setupModule';
    const { moveToDevice } = bindArguments(call, args, { moveToDevice: true });
    const [wrapper] = await this.#setup(call).module(module, [], moveToDevice);
    return wrapper;
  }

  /** {@link setup} for optimizers alone. One may hold the parameters of several modules. */
  setupOptimizers<O extends Optimizer>(optimizer: O): FabricOptimizer<O>;
  setupOptimizers<All extends readonly [Optimizer, ...Optimizers]>(...optimizers: All): SetUp<All>;
  setupOptimizers(...args: unknown[]): unknown {
    return this.#setup('Fabric.setupOptimizers').optimizers(args);
  }

  /** Gives loaders whose passes are divided among the ranks, with each batch on this rank's device. */
  setupDataloaders<L extends Loader>(loader: L, options?: SetupDataloadersOptions): FabricDataLoader<L>;
  setupDataloaders<All extends Loaders>(...loaders: All): SetUpLoaders<All>;
  setupDataloaders<All extends Loaders>(...args: [...All, SetupDataloadersOptions]): SetUpLoaders<All>;
  setupDataloaders(...args: unknown[]): unknown {
    return this.#setup('Fabric.setupDataloaders').loaders(args);
  }

  /** Moves a module, or the tensors in nested arrays, objects and Maps, to this rank's device. */
  toDevice<T>(value: T): T {
    return moveBatch(value, this.device);
  }

  // One step. All of these are synchronous.

  /** Runs `body` in the precision, as a module's `forward` runs by itself. */
  autocast<T>(body: () => T): T {
    return this.#strategy.precisionPlugin.forwardContext(() => runSynchronously('Fabric.autocast', body));
  }

  /** Stands for `loss.backward()`, with the precision's scaling and the strategy's averaging. `model` is never needed. */
  backward(
    loss: Tensor,
    ...args: Arguments<
      Nullable<BackwardOptions>,
      ['gradient', 'retainGraph', 'createGraph', 'inputs'],
      { model?: Module | null }
    >
  ): void {
    const call = 'Fabric.backward';
    checkTensor(call, 'loss', loss);
    const order = ['gradient', 'retainGraph', 'createGraph', 'inputs', 'model'] as const;
    const { model, ...options } = nameArguments<BackwardOptions & { model?: Module }>(call, args, order);
    const placements = this.#lifecycle.placements(call);
    const scaled = this.#strategy.precisionPlugin.preBackward(loss);
    placements.backward(scaled, () => scaled.backward(options), options.inputs !== undefined);
  }

  /**
   * Runs `body`, whose backward passes leave the gradients of `module` on their rank. The next pass outside it
   * averages all that has accumulated.
   */
  noBackwardSync<T>(
    module: Module,
    ...args: ContextArguments<{ enabled?: boolean }, ['enabled'], () => T>
  ): T {
    const call = 'Fabric.noBackwardSync';
    const { body, enabled } = bindContext<{ enabled?: boolean }, () => T>(call, args, { enabled: true });
    const placements = this.#lifecycle.placements(call);
    if (!placements.has(unwrap(module)))
      throw new TypeError(
        `${call}: expected a module that setup has returned, received ${describe(module)}.`,
      );
    const runBody = (): T => runSynchronously(call, body);
    return enabled ? placements.withoutSync(unwrap(module), runBody) : runBody();
  }

  /** Clips the true gradients of the optimizer's parameters by their norm over all ranks, and gives that norm. */
  clipGradients(
    module: Module,
    optimizer: Optimizer,
    options: ClipGradientsOptions & { maxNorm: number },
  ): Tensor;
  /** Clips them by value or by norm. */
  clipGradients(
    module: Module,
    optimizer: Optimizer,
    ...args: Arguments<ClipGradientsOptions, ['clipVal', 'maxNorm', 'normType', 'errorIfNonfinite']>
  ): Tensor | undefined;
  clipGradients(module: Module, optimizer: Optimizer, ...args: unknown[]): Tensor | undefined {
    const call = 'Fabric.clipGradients';
    if (!(module instanceof Module && optimizer instanceof Optimizer))
      throw new TypeError(
        `${call}: expected a module and its optimizer, received ${describe([module, optimizer])}.`,
      );
    return clipGradients(this.#lifecycle.placements(call), unwrap(optimizer), args);
  }

  // Collectives. Every rank makes the same calls, in the same order.

  /** Resolves once every rank is here. */
  async barrier(...args: Arguments<{ name?: string | null }, ['name']>): Promise<void> {
    const { name } = nameArguments<{ name?: string }>('Fabric.barrier', args, ['name']);
    await this.#forCollective('Fabric.barrier').barrier(name);
  }

  /** Gives every rank the value of rank `src`. Its tensors arrive on this rank's device. */
  async broadcast<T>(value: T, ...args: Arguments<{ src?: number }, ['src']>): Promise<T> {
    const { src } = bindArguments('Fabric.broadcast', args, { src: 0 });
    const received = await this.#forCollective('Fabric.broadcast').broadcast(value, src);
    return src === this.globalRank ? received : (this.#strategy.batchToDevice(received) as T);
  }

  /** Stacks every rank's tensors and numbers along a new first dimension. In one process they gain none. */
  allGather<Data>(data: Data, ...args: Arguments<AllGatherOptions, ['group', 'syncGrads']>): AsTensors<Data> {
    return allGather('Fabric.allGather', this.#forCollective('Fabric.allGather', args), data, args);
  }

  /** Combines every rank's tensors and numbers, element by element, into new tensors. */
  allReduce<Data>(data: Data, ...args: Arguments<AllReduceOptions, ['group', 'reduceOp']>): AsTensors<Data> {
    const call = 'Fabric.allReduce';
    const { group, reduceOp } = bindArguments<AllReduceOptions>(call, args, {
      group: null,
      reduceOp: 'mean',
    });
    const op = checkChoice(call, 'reduceOp', reduceOp ?? 'sum', ['mean', 'avg', 'sum', 'max', 'min']);
    return allReduce(call, this.#forCollective(call, args), data, group, op === 'avg' ? 'mean' : op);
  }

  /** Runs `body` on rank 0, or with `local` on the first rank of each machine, and only then on the others. */
  async rankZeroFirst<T>(
    ...args: ContextArguments<{ local?: boolean }, ['local'], () => Awaitable<T>>
  ): Promise<T> {
    const { body, local } = bindContext<{ local?: boolean }, () => Awaitable<T>>(
      'Fabric.rankZeroFirst',
      args,
      { local: false },
    );
    const barrier = (): Promise<void> => this.barrier('rankZeroFirst');
    if ((local ? this.localRank : this.globalRank) > 0) return barrier().then(body);
    try {
      return await body();
    } finally {
      await barrier();
    }
  }

  // Checkpoints. Every rank makes these calls too.

  /** Writes `state`, with a whole state dict in place of each module, optimizer or other object that has one. */
  async save(
    path: PathLike,
    state: State,
    options: { filter?: SaveFilter | null } | SaveFilter | null = {},
  ): Promise<void> {
    await this.#checkpoints('Fabric.save').save(path, state, options);
  }

  /** Restores the objects in `state` and replaces its other values. It gives the entries that `state` has no key for. */
  async load(
    path: PathLike,
    state: State | null = {},
    ...args: Arguments<FabricLoadOptions, ['strict']>
  ): Promise<State> {
    return this.#checkpoints('Fabric.load').load(path, state ?? {}, args);
  }

  /** Restores a module or an optimizer from a file that holds only its state dict. */
  async loadRaw(
    path: PathLike,
    target: Module | Optimizer,
    ...args: Arguments<FabricLoadOptions, ['strict']>
  ): Promise<void> {
    await this.#checkpoints('Fabric.loadRaw').loadRaw(path, target, args);
  }

  // Callbacks and loggers.

  /** Calls the method `hookName` of every callback that has one, in order. It gives a promise only if one of them does. */
  call(hookName: string, ...args: unknown[]): Awaitable<void> {
    return run(this.#call(hookName, args));
  }

  log(name: string, value: MetricValue, step?: LogStep): void {
    this.logDict({ [name]: value }, step);
  }

  logDict(metrics: Readonly<Record<string, MetricValue>>, at?: LogStep): void {
    const call = 'Fabric.log';
    const { step } = nameArguments<{ step?: number }>(call, [at], ['step']);
    if (step !== undefined) checkStep(call, step);
    // Reading a tensor waits for its device, so a rank with no logger does not.
    if (this.#lifecycle.loggers.length === 0) return;
    readMetrics(call, metrics, (values) =>
      this.#lifecycle.loggers.forEach((logger) => logger.log(values, step)),
    );
  }

  print(...values: unknown[]): void {
    if (this.localRank === 0) console.log(...values);
  }

  #launch(main: Launch['main'], args: readonly unknown[]): Launch {
    return { subclass: this.constructor, fields: { ...this }, options: this.#options, main, args };
  }

  /**
   * The strategy, for a collective. If that is among all ranks, and not among a `group` in `args`, this one first
   * serves those that still need its shards.
   */
  #forCollective(call: string, args: readonly unknown[] = []): Strategy {
    const placements = this.#lifecycle.placements(call);
    const [first] = args;
    const group = isPlainObject(first) ? first.group : first;
    if (!group) placements.serveOthers();
    return this.#strategy;
  }

  #checkpoints(call: string): Checkpoints {
    return new Checkpoints(call, this.#lifecycle.placements(call));
  }

  #setup(call: string): Setup {
    return new Setup(call, this, this.#lifecycle.placements(call), this.#callbacks);
  }

  *#call(hookName: string, args: readonly unknown[]): Task {
    for (const callback of this.#callbacks) {
      const hook: unknown = Reflect.get(callback, hookName);
      if (hook == null || (Reflect.get(callback, 'rankZeroOnly') && !this.isGlobalZero)) continue;
      if (typeof hook === 'function') yield* wait(Reflect.apply(hook, callback, args));
      else
        warnOnce(
          `Fabric.call: ${callback.constructor.name}.${hookName} is not a function, so it is left out.`,
        );
    }
  }
}

registerBuiltIns('fabric', { Fabric });
