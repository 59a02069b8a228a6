// In JavaScript, nothing makes a callback's `stateDict` return a plain object.
import { Callback, type State } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { useScratch } from '../support/scratch';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const scratch = useScratch();
const warnings = useWarnings();

class EpochCounter extends Callback {
  epochs = 0;
  loaded: unknown;

  constructor(private readonly wrap: (epochs: number) => unknown) {
    super();
  }

  override onTrainEpochEnd(): void {
    this.epochs++;
  }

  override stateDict(): State {
    return this.wrap(this.epochs) as State;
  }

  override loadStateDict(state: State): void {
    this.loaded = state;
  }
}

/** Stops a run inside its first epoch, resumes it, and gives the state that the callback got back. */
async function resumedState(wrap: (epochs: number) => unknown): Promise<unknown> {
  const [first, second] = [new EpochCounter(wrap), new EpochCounter(wrap)];
  const ckptPath = scratch('stopped.ckpt');
  const trainer = quietTrainer({ maxSteps: 1, limitValBatches: 0, callbacks: [first] });
  await trainer.fit(new BoringModel());
  await trainer.saveCheckpoint(ckptPath);
  await quietTrainer({ maxSteps: 2, limitValBatches: 0, callbacks: [second] }).fit(new BoringModel(), {
    ckptPath,
  });
  return second.loaded;
}

test('a state that is an array resumes from inside an epoch', async () => {
  expect(await resumedState((epochs) => [epochs])).toEqual([0]);
});

test('a state that is a Map is left out with a warning', async () => {
  await resumedState((epochs) => new Map([['epochs', epochs]]));
  expect(warnings).toContainEqual(
    expect.stringContaining('EpochCounter.stateDict must return a plain object'),
  );
});
