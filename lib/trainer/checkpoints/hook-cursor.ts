// A checkpoint can be written in the middle of a hook's round through the callbacks and the module. The cursor
// records who has yet to get that hook, and a resumed run calls it on just those.
import type { Task } from '../../common/task';
import { Callback } from '../../core';
import type { HookName } from '../../core/hook-table';
import { defines, watchesMetrics, type Hooks, type Owner } from '../hooks';
import type { SavedRound } from '../state/resume-point';
import type { SaveQueue } from './save-queue';

/** One hook's calls. Those before `owners[next]` have been made. */
interface Round {
  hook: HookName;
  args: readonly unknown[];
  owners: readonly Owner[];
  next: number;
  /** What has yet to run before the first owner that watches metrics, or else at the end. */
  settle?: () => Task;
}

/** Calls the hooks of one run's loops. */
export class HookCursor {
  /** The round that the run resumes in, until it is taken up. */
  resumed: SavedRound | undefined;
  /** The round under way. One that threw stays, for the checkpoint of the failure. */
  round: Round | undefined;
  /** In a validation, which a resumed run repeats from its start: how many rounds have begun. */
  count: number | undefined;
  /** Runs when a repeated validation has come back to where the checkpoint was written. */
  onCaughtUp: Task | undefined;

  constructor(
    private readonly hooks: Hooks,
    private readonly saves: SaveQueue,
  ) {}

  /** Calls a hook on every callback and then on the module, whose result it gives. */
  call(hook: HookName, ...args: unknown[]): Task<unknown> {
    return this.#run({ hook, args, owners: this.hooks.owners, next: 0 });
  }

  /** Calls `onTrainEpochEnd`. Monitors and checkpoints come last, once `settle` has taken in what the others logged. */
  callEpochEnd(settle: () => Task): Task<unknown> {
    const owners = this.hooks.owners.toSorted(
      (a, b) => Number(watchesMetrics(a)) - Number(watchesMetrics(b)),
    );
    return this.#run({ hook: 'onTrainEpochEnd', args: [], owners, next: 0, settle });
  }

  /** The round under way as a checkpoint holds it, less its arguments. */
  stateDict(): SavedRound | undefined {
    const { resumed, round, count } = this;
    if (resumed) return resumed;
    if (!round) return count ? { hook: null, waiting: [], count } : undefined;
    const waiting = round.owners.slice(round.next).filter((owner) => defines(owner, round.hook));
    return { hook: round.hook, waiting: waiting.map(keyOf), count, isUnsettled: round.settle !== undefined };
  }

  /** A save that a hook has started is waited for before the next call, even if the hook did not wait for it. */
  *#run(round: Round): Task<unknown> {
    const { hooks, saves } = this;
    const { hook, args } = round;
    if (this.count !== undefined) this.count++;
    if (this.resumed && this.resumed.count === this.count) {
      const earlier = this.#takeUp(round, this.resumed);
      if (this.count !== undefined) yield* this.#catchUp(round, earlier);
      round.owners = round.owners.filter((owner) => !earlier.includes(owner));
      this.resumed = undefined;
    }

    let result: unknown;
    this.round = round;
    for (;;) {
      const owner = round.owners.at(round.next);
      if (saves.isBusy) yield* saves.drain();
      if (round.settle && (!owner || watchesMetrics(owner))) {
        yield* round.settle();
        round.settle = undefined;
      }
      if (!owner) break;
      round.next++;
      result = defines(owner, hook) ? yield* hooks.callOn([owner], hook, args) : undefined;
    }
    this.round = undefined;
    return result;
  }

  /** The owners that had the hook before the checkpoint. Keys may repeat, so they are matched from the end. */
  #takeUp({ hook, owners }: Round, saved: SavedRound): Owner[] {
    if (saved.count === undefined && saved.hook !== hook) return [];
    const waiting = [...saved.waiting];
    const isWaiting = (owner: Owner): boolean => {
      const index = defines(owner, hook) ? waiting.indexOf(keyOf(owner)) : -1;
      return index >= 0 && waiting.splice(index, 1).length > 0;
    };
    return owners
      .toReversed()
      .filter((owner) => !isWaiting(owner))
      .reverse();
  }

  /** Repeats the calls on the `earlier` owners, which may rebuild what they do not save. */
  *#catchUp(round: Round, earlier: readonly Owner[]): Task {
    yield* this.hooks.callOn(earlier, round.hook, round.args);
    yield* this.saves.drain();
    if (this.onCaughtUp) yield* this.onCaughtUp;
  }
}

function keyOf(owner: Owner): string {
  return owner instanceof Callback ? owner.stateKey : '';
}
