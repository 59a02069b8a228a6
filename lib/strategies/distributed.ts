// What every strategy with several processes shares: starting and joining them, agreeing among them, and
// ending together. What a subclass adds is how gradients and weights cross the ranks.
import { aside } from '../capture';
import { checkChoice } from '../common/arguments';
import { messageOf, MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import { warn } from '../common/warn';
import type { Awaitable, ReduceFx, RunRequest } from '../core';
import {
  checkSameShape,
  checkTimeout,
  DEFAULT_TIMEOUT,
  gathered,
  nothing,
  reduced,
  type Backend,
  type Meet,
  type OptionalGather,
  type ProcessGroup,
} from '../distributed';
import type { Module } from '../nn';
import { tensorMembers } from '../nn/members';
import { defineTravel } from '../serialization';
import { backendOf, type Tensor } from '../tensor';
import { ParallelStrategy } from './parallel';
import { broadcastMembers, checkSameModule, type Peers } from './placement/distributed-placement';
import type { ModelPlacement } from './placement/model-placement';
import { launch } from './processes/launcher';
import { rankCommand } from './processes/children';
import type { RankGroup } from './processes/rank-group';
import type { LaunchRequest, StepHook, StrategyOptions } from './strategy';

/** Options of every strategy with several processes. */
export interface DistributedOptions extends StrategyOptions {
  /** What carries the tensors. Default: `'nccl'` on GPUs, and otherwise `'gloo'`. */
  processGroupBackend?: Backend;
  /** How long a rank waits for the others before it ends the job, in milliseconds. Default: 30 minutes. */
  timeout?: number;
}

function joinRanks(strategy: DistributedStrategy, request: LaunchRequest): Promise<RankGroup> {
  const { call, deterministic, prefersScript, spawnCommand } = request;
  const { processGroupBackend, timeout = DEFAULT_TIMEOUT } = strategy.options;
  const { rootDevice: device, alwaysSpawns } = strategy;
  return launch(strategy, {
    call,
    backend: processGroupBackend ?? backendOf(device).collectives,
    timeout: Math.round(timeout),
    device,
    deterministic,
    command: alwaysSpawns ? spawnCommand : () => rankCommand(spawnCommand, prefersScript),
  });
}

function meetingsOf(strategy: DistributedStrategy): Meet {
  return (point, value) => strategy.meetRanks(point, value);
}

/** The ranks as a placement sees them. Each use asks the strategy again, because a subclass may override or change what it gives. */
function peersOf(strategy: DistributedStrategy, ranks: RankGroup, trains: boolean): Peers {
  return {
    size: ranks.size,
    trains,
    meet: meetingsOf(strategy),
    any: (flags) => ranks.any(flags),
    mean: (tensor) => strategy.reduce(tensor),
    get group() {
      return strategy.processGroup;
    },
    get device() {
      return strategy.rootDevice;
    },
    get syncBatchnorm() {
      return strategy.syncBatchnorm;
    },
  };
}

/** Base class of the strategies whose processes communicate. Outside a run, each collective acts as in one process. */
export abstract class DistributedStrategy<
  Options extends DistributedOptions = DistributedOptions,
> extends ParallelStrategy<Options> {
  protected static override optionNames = [...ParallelStrategy.optionNames, 'processGroupBackend', 'timeout'];

  /** Whether further ranks are always rebuilt from the caller's objects, even where there is a script to run. */
  protected static spawns = false;

  private joined: RankGroup | undefined;
  /** @internal The placement over the ranks, from `setupEnvironment` until the run fails or ends. */
  protected runPlacement: ModelPlacement | undefined;

  static {
    defineTravel(this, { staysBehind: ['joined', 'runPlacement'] });
  }

  constructor(options?: NoInfer<Options>) {
    super(options);
    const call = `new ${new.target.name}`;
    checkTimeout(call, this.options.timeout ?? DEFAULT_TIMEOUT);
    checkChoice(call, 'processGroupBackend', this.options.processGroupBackend ?? 'gloo', ['gloo', 'nccl']);
  }

  /** @internal The group of ranks, from `setupEnvironment` until it fails or a spawned run ends. */
  protected get rankGroup(): RankGroup | undefined {
    return this.joined?.hasFailed ? undefined : this.joined;
  }

  /** @internal */
  override get optionalGather(): OptionalGather | undefined {
    return this.rankGroup?.optionalGather;
  }

  /** @internal */
  protected override get modelPlacement(): ModelPlacement {
    return this.runPlacement ?? super.modelPlacement;
  }

  /** The group of all ranks that carries tensors. */
  get processGroup(): ProcessGroup {
    if (this.rankGroup) return this.rankGroup.world.group;
    throw new MisconfigurationError(
      `${this.constructor.name}: there is no process group now. Use it during a run, from setup() on.`,
    );
  }

  override async setupEnvironment(request: RunRequest): Promise<void> {
    await super.setupEnvironment(request);
    const ranks = (this.joined = await joinRanks(this, {
      call: `Trainer.${request.fn}`,
      deterministic: request.trainerOptions.deterministic ? true : undefined,
      prefersScript: (request.trainerOptions.strategy ?? 'auto') !== 'auto',
      spawnCommand: () => this.trainer.spawnCommand(request),
    }));
    this.runPlacement = this.placeOverRanks(this.module, peersOf(this, ranks, request.fn === 'fit'));
  }

  /** @internal */
  override async launchRanks(request: LaunchRequest): Promise<void> {
    await super.launchRanks(request);
    this.joined = await joinRanks(this, request);
  }

  /** @internal Whether further ranks are always rebuilt from the caller's objects. */
  get alwaysSpawns(): boolean {
    return (this.constructor as typeof DistributedStrategy).spawns;
  }

  /** @internal */
  override meetRanks(point: string, value = 0): number[] {
    return aside(() => this.meet(point, value));
  }

  /** @internal */
  override newPlacement(module: Module): ModelPlacement {
    const ranks = this.rankGroup;
    return (ranks && this.placeOverRanks(module, peersOf(this, ranks, true))) ?? super.newPlacement(module);
  }

  /** @internal Makes a module's placement, once the ranks have joined. With none, it stays local. */
  protected placeOverRanks(_module: Module, _peers: Peers): ModelPlacement | undefined {
    return undefined;
  }

  /** Gives every rank the parameters and buffers of rank 0, once they are on its device. */
  protected broadcastModule(): void {
    if (this.worldSize === 1) return;
    this.checkSameModule();
    broadcastMembers(tensorMembers(this.module), this.processGroup);
  }

  /** Throws unless the ranks' modules have like tensors, and freeze the same ones. */
  protected checkSameModule(): void {
    if (this.rankGroup) checkSameModule(this.module, meetingsOf(this));
  }

  /** @internal */
  override waitForDevices(): Awaitable<void> {
    return this.joined ? this.joined.synchronize() : super.waitForDevices();
  }

  override fail(error: unknown): unknown {
    try {
      // A lone rank has every shard, so its model can outlive the failure.
      if (this.worldSize === 1 && this.rankGroup) this.closePlacement(false);
    } catch (further) {
      warn(
        `${this.constructor.name}: after an error, the model could not be made whole: ${messageOf(further)}`,
      );
    }
    const shown = this.joined ? this.joined.fail(error) : error;
    this.closePlacement(true);
    return shown;
  }

  override async teardown(): Promise<void> {
    const { joined } = this;
    try {
      try {
        this.closePlacement(!this.rankGroup);
      } finally {
        await super.teardown();
      }
    } catch (error) {
      throw this.fail(error);
    } finally {
      if (!joined?.outlivesRun) this.joined = undefined;
      await joined?.endRun();
    }
  }

  /** Blocks until every rank has reached `point`, and gives the `value` of each. */
  protected meet(point: string, value = 0): number[] {
    return this.rankGroup?.meet(point, value) ?? [value];
  }

  /** Ranks evaluate without communicating, so each step checks whether another rank has failed. */
  override step(hook: StepHook, args: readonly unknown[]): unknown {
    this.rankGroup?.throwIfFailed();
    return super.step(hook, args);
  }

  override meanWeight(weight: number): number {
    const weights = aside(() => this.meet('a training step', weight));
    return weights.reduce((sum, other) => sum + other) / weights.length;
  }

  override agreeOnStop(stop: number): number {
    return this.meet('the end of a training batch', stop).reduce((all, other) => all | other);
  }

  /** @internal */
  override agreeAsync(point: string, flags: number): Awaitable<number> {
    const heard = this.otherRanks(point)?.meetAsync(point, flags);
    return heard?.then((all) => all.reduce((a, b) => a | b)) ?? flags;
  }

  /** @internal */
  override announceStop(): void {
    this.rankGroup?.announceStop();
  }

  /** @internal */
  override isStopAnnounced(): boolean {
    return this.rankGroup?.isStopAnnounced() ?? false;
  }

  override async join(): Promise<void> {
    this.modelPlacement.serveOthers();
    await this.otherRanks('join')?.meetAsync('the end of its batches');
  }

  override barrier(name = ''): Awaitable<void> {
    return this.otherRanks('barrier')
      ?.meetAsync(`barrier(${name})`)
      .then(() => undefined);
  }

  override broadcast<T>(value: T, src = 0): Awaitable<T> {
    if (!Number.isInteger(src) || src < 0 || src >= this.worldSize) {
      throw new RangeError(`broadcast: there is no rank ${describe(src)} among ${this.worldSize}.`);
    }
    const sent = this.otherRanks('broadcast')?.exchange(
      'broadcast',
      src === this.globalRank ? value : nothing,
    );
    return sent ? sent.then((values) => values[src] as T) : value;
  }

  override allGatherObject<T>(value: T): Awaitable<T[]> {
    return (
      (this.otherRanks('allGatherObject')?.exchange('allGatherObject', value) as
        Promise<T[]> | undefined) ?? [value]
    );
  }

  override allGather(tensor: Tensor): Tensor {
    if (!this.otherRanks('allGather')) return tensor;
    checkSameShape(meetingsOf(this), 'allGather', tensor);
    return gathered(tensor, this.processGroup, this.rootDevice);
  }

  override reduce(tensor: Tensor, reduceOp: ReduceFx = 'mean'): Tensor {
    const op = checkChoice('reduce', 'reduction', reduceOp, ['mean', 'sum', 'max', 'min']);
    if (!this.otherRanks('reduce')) return tensor;
    checkSameShape(meetingsOf(this), 'reduce', tensor);
    return reduced(tensor, op, this.processGroup, this.rootDevice);
  }

  override reduceBooleanDecision(decision: boolean, all = true): boolean {
    const decisions = this.otherRanks('reduceBooleanDecision')?.meet(
      'reduceBooleanDecision',
      Number(decision),
    );
    return decisions ? (all ? decisions.every(Boolean) : decisions.some(Boolean)) : decision;
  }

  /** The group, if there are other ranks to talk to. */
  private otherRanks(call: string): RankGroup | undefined {
    if (this.worldSize === 1) return undefined;
    if (this.joined || this.trainer?.state.status !== 'running') return this.rankGroup;
    throw new MisconfigurationError(
      `${call}: the ranks have not joined yet. Communicate from setup() or onPretrainRoutineStart on, not in onFitStart.`,
    );
  }

  private closePlacement(failed: boolean): void {
    this.runPlacement?.close(failed);
    this.runPlacement = undefined;
  }
}
