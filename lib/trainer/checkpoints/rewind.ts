// A `fit` that stops inside an epoch still validates and ends that epoch, which an unbroken run does not do there.
// So it first copies what those hooks may change. Its checkpoints hold the live state as usual, and beside it the
// copies that differ, from which a resumed run starts.
import { isDeepStrictEqual } from 'node:util';
import type { Task } from '../../common/task';
import { flatten } from '../../common/tree';
import type { Callback, Checkpoint, State } from '../../core';
import { hooksOf } from '../../core/hook-table';
import { snapshot } from '../../serialization/snapshot';
import { Tensor } from '../../tensor';
import { defines, type Hooks } from '../hooks';
import type { OptimizerSet } from '../optimization/configure';
import type { Progress } from '../state/progress';

/** What a checkpoint holds as `fulmen.rewind`. */
interface SavedRewind {
  callbacks: Record<string, State>;
  schedules?: Schedules;
}

/** The schedulers' states, and the rate of each optimizer's groups. Manual optimization moves them in any hook. */
interface Schedules {
  states: State[];
  rates: number[][];
}

const REWOUND_HOOKS = hooksOf('callback').filter((hook) =>
  /^on(Validation|SanityCheck|TrainEpochEnd)/.test(hook),
);

/** The earlier state of a run's callbacks, schedulers and counters. */
export class Rewind {
  private constructor(
    private readonly states: ReadonlyMap<Callback, State>,
    private readonly schedules: Schedules,
    private readonly progress: Partial<Progress>,
  ) {}

  /** Copies the present state. That of checkpoint callbacks must match the files on the disk, and is left out. */
  static *take(hooks: Hooks, progress: Progress, optimizers: OptimizerSet | undefined): Task<Rewind> {
    const states = new Map<Callback, State>();
    for (const callback of hooks.callbacks) {
      if (callback.role === 'checkpoint' || !REWOUND_HOOKS.some((hook) => defines(callback, hook))) continue;
      const state = yield* hooks.callOn([callback], 'stateDict');
      if (state) states.set(callback, snapshot(state as State).copy);
    }
    return new Rewind(states, snapshot(schedulesOf(optimizers)).copy, progress.stateDict());
  }

  /** Puts back the state of each callback that has changed. */
  *restoreCallbacks(hooks: Hooks): Task {
    for (const [callback, state] of this.states) {
      if (!isSame(state, yield* hooks.callOn([callback], 'stateDict')))
        yield* hooks.callOn([callback], 'loadStateDict', [state]);
    }
  }

  /** Adds to a whole `checkpoint` what has changed since, and sets its place in the loop back. */
  recordIn(
    { callbacks = {}, fulmen }: Checkpoint,
    optimizers: OptimizerSet | undefined,
    hasNewMetrics: boolean,
  ): void {
    const changed = [...this.states].filter(
      ([{ stateKey }, state]) => !isSame(state, callbacks[stateKey] ?? {}),
    );
    const rewind: SavedRewind = {
      callbacks: Object.fromEntries(changed.map(([{ stateKey }, state]) => [stateKey, state])),
      schedules: isSame(this.schedules, schedulesOf(optimizers)) ? undefined : this.schedules,
    };
    // A resumed run with nothing left to train ends the epoch again, unless that is known to change nothing.
    const isUnchanged = changed.length === 0 && !rewind.schedules && !hasNewMetrics;
    const cutShort = (fulmen!.progress as Progress).cutShort && isUnchanged;
    Object.assign(fulmen!, { rewind, progress: { ...this.progress, cutShort } });
  }
}

/** `checkpoint` as a resumed `fit` starts from it. */
export function rewound(checkpoint: Checkpoint): Checkpoint {
  const rewind = checkpoint.fulmen?.rewind as SavedRewind | undefined;
  if (!rewind) return checkpoint;
  const { states = checkpoint.lr_schedulers, rates = [] } = rewind.schedules ?? {};
  const withRates = (state: State, index: number): State => ({
    ...state,
    param_groups: (state.param_groups as State[]).map((group, i) => ({
      ...group,
      lr: rates[index][i] ?? group.lr,
    })),
  });
  const callbacks = Object.entries({ ...checkpoint.callbacks, ...rewind.callbacks });
  return {
    ...checkpoint,
    callbacks: Object.fromEntries(callbacks.filter(([, state]) => Object.keys(state).length > 0)),
    lr_schedulers: states,
    optimizer_states: rewind.schedules
      ? checkpoint.optimizer_states?.map(withRates)
      : checkpoint.optimizer_states,
  };
}

function schedulesOf(set: OptimizerSet | undefined): Schedules {
  return {
    states: set?.schedulers.map(({ scheduler }) => ({ ...scheduler.stateDict() })) ?? [],
    rates: set?.optimizers.map(({ paramGroups }) => paramGroups.map(({ lr }) => lr)) ?? [],
  };
}

function isSame(copy: unknown, live: unknown): boolean {
  const [before, now] = [flatten(copy), flatten(live)];
  const isSameLeaf = (leaf: unknown, index: number): boolean => {
    const other = now.leaves[index];
    if (!(leaf instanceof Tensor && other instanceof Tensor)) return isDeepStrictEqual(leaf, other);
    return leaf.dtype === other.dtype && leaf.equal(other.to('cpu'));
  };
  return isDeepStrictEqual(before.structure, now.structure) && before.leaves.every(isSameLeaf);
}
