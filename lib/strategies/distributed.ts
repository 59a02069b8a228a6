// What every strategy with several processes shares: starting and joining them, agreeing among them, and
// ending together. What a subclass adds is how gradients and weights cross the ranks.
import { createHash } from 'node:crypto';
import { checkChoice } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import { describe } from '../common/values';
import type { Awaitable, ReduceFx } from '../core';
import {
  checkTimeout,
  DEFAULT_TIMEOUT,
  nothing,
  type Backend,
  type OptionalGather,
  type ProcessGroup,
} from '../distributed';
import { tensorMembers } from '../nn/members';
import { empty, scope, type Tensor } from '../tensor';
import { ParallelStrategy } from './parallel';
import { launch } from './processes/launcher';
import { scriptCommand, spawnCommand } from './processes/launchers';
import type { RankGroup } from './processes/rank-group';
import type { RunRequest, StepHook, StrategyOptions } from './strategy';

/** Options of every strategy with several processes. */
export interface DistributedOptions extends StrategyOptions {
  /** What carries the tensors. Default: `'nccl'` on GPUs, and otherwise `'gloo'`. */
  processGroupBackend?: Backend;
  /** How long a rank waits for the others before it ends the job, in milliseconds. Default: 30 minutes. */
  timeout?: number;
}

/** A number that tells apart, with near certainty, texts that differ. */
function fingerprint(text: string): number {
  return createHash('sha256').update(text).digest().readUIntLE(0, 6);
}

/** Base class of the strategies whose processes communicate. Outside a run, each collective acts as in one process. */
export abstract class DistributedStrategy<
  Options extends DistributedOptions = DistributedOptions,
> extends ParallelStrategy<Options> {
  protected static override optionNames = [...ParallelStrategy.optionNames, 'processGroupBackend', 'timeout'];

  /** Whether further ranks are always rebuilt from the caller's objects, even where there is a script to run. */
  protected static spawns = false;

  private joined: RankGroup | undefined;

  constructor(options?: NoInfer<Options>) {
    super(options);
    const call = `new ${new.target.name}`;
    checkTimeout(call, this.options.timeout ?? DEFAULT_TIMEOUT);
    checkChoice(call, 'processGroupBackend', this.options.processGroupBackend ?? 'gloo', ['gloo', 'nccl']);
  }

  /** @internal The group of ranks, from `setupEnvironment` until it fails or a spawned run ends. */
  protected get ranks(): RankGroup | undefined {
    return this.joined?.hasFailed ? undefined : this.joined;
  }

  /** @internal */
  override get optionalGather(): OptionalGather | undefined {
    return this.ranks?.optionalGather;
  }

  /** The group of all ranks that carries tensors. */
  get processGroup(): ProcessGroup {
    if (this.ranks) return this.ranks.world.group;
    throw new MisconfigurationError(
      `${this.constructor.name}: there is no process group now. Use it during a run, from setup() on.`,
    );
  }

  override async setupEnvironment(request: RunRequest): Promise<void> {
    await super.setupEnvironment(request);
    const { processGroupBackend, timeout = DEFAULT_TIMEOUT } = this.options;
    const { spawns } = this.constructor as typeof DistributedStrategy;
    this.joined = await launch(this, {
      call: `Trainer.${request.fn}`,
      backend: processGroupBackend ?? (this.rootDevice === 'cpu' ? 'gloo' : 'nccl'),
      timeout: Math.round(timeout),
      command: async () =>
        (spawns ? undefined : scriptCommand()) ?? spawnCommand(request, this, this.trainer),
    });
  }

  /** Gives every rank the parameters and buffers of rank 0, once they are on its device. */
  protected broadcastModule(): void {
    if (this.worldSize === 1) return;
    this.checkSameModule();
    this.processGroup.broadcastCoalesced([...new Set(tensorMembers(this.module).map(({ value }) => value))]);
  }

  /** Throws unless the ranks' modules have like tensors, and freeze the same ones. */
  protected checkSameModule(): void {
    const layout = tensorMembers(this.module).map(
      ({ value }) => `${describe(value.dtype)}${value.shape.join()} ${value.requiresGrad}`,
    );
    const other = this.disagreement('setup', layout.join());
    if (other !== undefined) {
      throw new MisconfigurationError(
        `${this.module.constructor.name}: ranks 0 and ${other} have parameters or buffers of different shapes, or freeze different ones. Build the same model on every rank.`,
      );
    }
  }

  override fail(error: unknown): unknown {
    return this.joined ? this.joined.fail(error) : error;
  }

  override async teardown(): Promise<void> {
    const { joined } = this;
    try {
      await super.teardown();
    } catch (error) {
      throw this.fail(error);
    } finally {
      if (!joined?.outlivesRun) this.joined = undefined;
      await joined?.endRun();
    }
  }

  /** Blocks until every rank has reached `point`, and gives the `value` of each. */
  protected meet(point: string, value = 0): number[] {
    return this.ranks?.meet(point, value) ?? [value];
  }

  /** Ranks evaluate on their own, so this is where one learns that it is computing in vain. */
  override step(hook: StepHook, args: readonly unknown[]): unknown {
    this.ranks?.throwIfFailed();
    return super.step(hook, args);
  }

  override meanWeight(weight: number): number {
    const weights = this.meet('a training step', weight);
    return weights.reduce((sum, other) => sum + other) / weights.length;
  }

  override agreeOnStop(stop: number): number {
    return this.meet('the end of a training batch', stop).reduce((all, other) => all | other);
  }

  override async join(): Promise<void> {
    await this.peers('join')?.meetAsync('the end of its batches');
  }

  override barrier(name = ''): Awaitable<void> {
    return this.peers('barrier')
      ?.meetAsync(`barrier(${name})`)
      .then(() => undefined);
  }

  override broadcast<T>(value: T, src = 0): Awaitable<T> {
    if (!Number.isInteger(src) || src < 0 || src >= this.worldSize) {
      throw new RangeError(`broadcast: there is no rank ${describe(src)} among ${this.worldSize}.`);
    }
    const sent = this.peers('broadcast')?.exchange('broadcast', src === this.globalRank ? value : nothing);
    return sent ? sent.then((values) => values[src] as T) : value;
  }

  override allGatherObject<T>(value: T): Awaitable<T[]> {
    return (
      (this.peers('allGatherObject')?.exchange('allGatherObject', value) as Promise<T[]> | undefined) ?? [
        value,
      ]
    );
  }

  override allGather(tensor: Tensor): Tensor {
    if (!this.agreesOnShape('allGather', tensor)) return tensor;
    return scope(() => {
      const own = tensor.detach().to(this.rootDevice).contiguous();
      const all = empty([this.worldSize, ...own.shape], { dtype: own.dtype, device: own.device });
      this.processGroup.allGatherIntoTensor(all.view([-1]), own.view([-1])).wait();
      return all;
    });
  }

  override reduce(tensor: Tensor, reduceOp: ReduceFx = 'mean'): Tensor {
    const op = checkChoice('reduce', 'reduction', reduceOp, ['mean', 'sum', 'max', 'min']);
    if (!this.agreesOnShape('reduce', tensor)) return tensor;
    return scope(() => {
      const total = tensor.detach().to({ device: this.rootDevice, copy: true }).contiguous();
      this.processGroup.allReduce(total, op === 'mean' ? 'sum' : op).wait();
      return op === 'mean' ? total.div(this.worldSize) : total;
    });
  }

  override reduceBooleanDecision(decision: boolean, all = true): boolean {
    const decisions = this.peers('reduceBooleanDecision')?.meet('reduceBooleanDecision', Number(decision));
    return decisions ? (all ? decisions.every(Boolean) : decisions.some(Boolean)) : decision;
  }

  /** The group, if there are other ranks to talk to. */
  private peers(call: string): RankGroup | undefined {
    if (this.worldSize === 1) return undefined;
    if (this.joined || this.trainer?.state.status !== 'running') return this.ranks;
    throw new MisconfigurationError(
      `${call}: the ranks have not joined yet. Communicate from setup() or onPretrainRoutineStart on, not in onFitStart.`,
    );
  }

  /** A rank whose `text` differs from that of rank 0. */
  private disagreement(point: string, text: string): number | undefined {
    const rank = this.meet(point, fingerprint(text)).findIndex((other, _, [first]) => other !== first);
    return rank < 0 ? undefined : rank;
  }

  /** Gives false with no other ranks. Gloo would end the process on tensors of different sizes. */
  private agreesOnShape(call: string, tensor: Tensor): boolean {
    if (!this.peers(call)) return false;
    const other = this.disagreement(call, `${tensor.dtype} ${tensor.shape.join()}`);
    if (other === undefined) return true;
    throw new RangeError(
      `${call}: ranks 0 and ${other} passed tensors of different shapes or dtypes; here it is ${describe(tensor)}. Use allGatherObject for those.`,
    );
  }
}
