// Code beside a running `fit`, such as a timer or a request handler, reads the weights of one step.
import { setImmediate } from 'node:timers/promises';
import {
  AsyncCheckpointIO,
  Callback,
  torch,
  type Checkpoint,
  type Tensor,
  type Trainer,
  type TrainerOptions,
} from 'fulmen';
import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { Counter } from './fixtures/counter';

const scratch = useScratch();
const batches = Array<number>(1000).fill(0);

/** Runs `read` beside a fit that has taken a few steps. */
async function beside(options: TrainerOptions, read: (trainer: Trainer) => Promise<unknown>): Promise<void> {
  const trainer = quietTrainer({ maxEpochs: -1, ...options });
  const controller = new AbortController();
  const fitting = trainer.fit(new Counter(), batches, { signal: controller.signal });
  while (trainer.globalStep < 3) await setImmediate();
  await read(trainer).finally(() => controller.abort());
  await fitting;
}

async function stepsIn(file: string): Promise<number[]> {
  const { global_step: step, state_dict: weights } = await torch.load<Checkpoint>(file);
  return [step, weights.first.item(), weights.last.item()];
}

test.each<[string, () => TrainerOptions]>([
  ['in one process', () => ({})],
  ['with a background writer', () => ({ plugins: new AsyncCheckpointIO() })],
  ['on one of two ranks', () => ({ strategy: 'ddp_spawn', devices: 2 })],
])("saveCheckpoint resolves with one step's checkpoint on the disk, %s", async (_, options) => {
  let steps: number[] = [];
  await beside(options(), async (trainer) => {
    await trainer.saveCheckpoint(scratch('now.ckpt'));
    steps = await stepsIn(scratch('now.ckpt'));
  });
  expect(steps).toEqual([steps[0], steps[0], steps[0]]);
});

test.each([
  ['save', torch.save, torch.load],
  ['saveSafetensors', torch.saveSafetensors, torch.loadSafetensors],
] as const)('torch.%s writes the weights of the step at which it was called', async (_, save, load) => {
  let step = 0;
  await beside({}, (trainer) => {
    step = trainer.globalStep;
    return save(trainer.lightningModule.stateDict(), scratch('weights'));
  });
  const { first, last } = await (load as (file: string) => Promise<Record<string, Tensor>>)(
    scratch('weights'),
  );
  expect([first.item(), last.item()]).toEqual([step, step]);
});

test('a save waits for the asynchronous hook that is under way', async () => {
  class Slow extends Callback {
    ended = 0;
    override stateDict = () => ({ ended: this.ended });
    override async onTrainBatchEnd(): Promise<void> {
      for (let turn = 0; turn < 3; turn++) await setImmediate();
      this.ended++;
    }
  }
  await beside({ callbacks: new Slow() }, (trainer) => trainer.saveCheckpoint(scratch('now.ckpt')));
  const { callbacks, global_step: step } = await torch.load<Checkpoint>(scratch('now.ckpt'));
  expect(callbacks).toEqual({ Slow: { ended: step } });
});

test('a save does not wait for ever for a hook that waits for it', async () => {
  let release!: () => void;
  const gate = new Promise<void>((resolve) => (release = resolve));
  const callbacks = callback({ onTrainBatchEnd: ({ globalStep }) => (globalStep === 3 ? gate : undefined) });
  await beside({ callbacks }, (trainer) => trainer.saveCheckpoint(scratch('now.ckpt')).then(release));
  expect(await stepsIn(scratch('now.ckpt'))).toEqual([3, 3, 3]);
});

test.each(['onTrainBatchEnd', 'onBeforeOptimizerStep'])(
  'a save that %s does not wait for holds that batch',
  async (hook) => {
    let calls = 0;
    const save = (trainer: Trainer): void =>
      void (++calls === 2 && trainer.saveCheckpoint(scratch('now.ckpt')));
    await quietTrainer({ callbacks: callback({ [hook]: save }), maxSteps: 20 }).fit(new Counter(), batches);
    expect(await stepsIn(scratch('now.ckpt'))).toEqual([2, 2, 2]);
  },
);
