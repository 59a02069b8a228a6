import { DDPStrategy, torch, type TrainerOptions } from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { watchListeners } from '../support/listeners';
import { useScratch } from '../support/scratch';
import { callback, MemoryLogger, quietTrainer } from '../support/training';
import { Gathering, Net, samples, weightsOf } from './fixtures/models';
import { resumption, trainerOf } from './fixtures/scenarios';

const inScratch = useScratch();
const SPAWN: TrainerOptions = { strategy: 'ddp_spawn', devices: 2 };

test("the caller's model is trained as by one process, also when a second fit goes on", async () => {
  const train = async (options: TrainerOptions, batchSize: number): Promise<number[]> => {
    const trainer = trainerOf({ options, ranks: 0, folder: inScratch() }, { maxEpochs: 1 });
    const model = new Net({});
    await trainer.fit(model, samples(24, batchSize));
    trainer.maxEpochs = 2;
    expect(await trainer.fit(model, samples(24, batchSize))).toMatchObject({ epochs: 2, steps: 8 });
    return weightsOf(model);
  };
  assertClose(await train(SPAWN, 3), await train({}, 6), { rtol: 0, atol: 1e-9 });
});

test('a checkpoint that is saved after the other ranks have gone resumes to the same bits', async () => {
  const { unbroken, resumed } = await resumption({ options: SPAWN, ranks: 2, folder: inScratch() });
  expect(resumed).toEqual(unbroken);
});

test('loggers and rank-zero callbacks stay behind, and the job listens on loopback only while it runs', async () => {
  const opened = watchListeners();
  let during: string[] = [];
  const logger = new MemoryLogger();
  const callbacks = callback({ rankZeroOnly: true, onTrainEnd: () => void (during = opened()) });
  await quietTrainer({ ...SPAWN, logger, callbacks }).fit(new Net({}), samples(8, 2), samples(5, 2));
  expect(logger.rows).toContainEqual(expect.objectContaining({ metric_index: 2 }));
  expect(new Set(during.map((listener) => listener.split(':')[0]))).toEqual(new Set(['0100007F']));
  expect(opened()).toEqual([]);
  expect(torch.distributed.isInitialized()).toBe(false);
});

describe('a mistake is named', () => {
  test('before anything starts, when a class cannot travel', async () => {
    class Local extends BoringModel {}
    await expect(quietTrainer(SPAWN).fit(new Local())).rejects.toThrow(/Trainer.fit: .*Local.*static source/);
  });

  test('when a collective comes before the ranks have joined', async () => {
    const callbacks = callback({ onFitStart: (trainer) => trainer.strategy.barrier() });
    await expect(quietTrainer({ ...SPAWN, callbacks }).fit(new BoringModel())).rejects.toThrow(
      'onPretrainRoutineStart',
    );
  });

  test('when a parameter is unused', async () => {
    const fit = quietTrainer(SPAWN).fit(new Net({ branches: true }), samples(4, 2));
    await expect(fit).rejects.toThrow("does not depend on ['never.weight', 'never.bias']");
  });

  test('when ranks with different numbers of batches gather in a step', async () => {
    const run = quietTrainer(SPAWN).validate(new Gathering({}), samples(3, 1));
    await expect(run).rejects.toThrow('rank 0 is at allGather, but rank 1 is at the end of its batches');
  });

  test('when an option is out of range', () => {
    expect(() => new DDPStrategy({ timeout: 0 })).toThrow('timeout must be from 1');
    expect(() => new DDPStrategy({ bucketCapMb: -1 })).toThrow('bucketCapMb must be a number above 0');
    expect(() => new DDPStrategy({ processGroupBackend: 'mpi' as 'gloo' })).toThrow('gloo, nccl');
  });
});
