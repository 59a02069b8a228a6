// Launches from a process whose script cannot be run again.
import { Fabric, RankError } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { Failing, train } from './fixtures/launched';
import { loops, plainTools } from './fixtures/loops';
import { MemoryLogger } from './fixtures/memory-logger';

describe('a function that two ranks run under fsdp', () => {
  const [name] = Object.keys(loops);
  const logger = new MemoryLogger();
  let weights: number[];

  beforeAll(async () => {
    weights = await new Fabric({ devices: 2, strategy: 'fsdp', loggers: logger }).launch(train, name);
  });

  test("gives the caller one process's result", async () => {
    assertClose(weights, await loops[name](plainTools), { rtol: 0, atol: 1e-9 });
  });

  test('logs on rank 0', () => expect(logger.rows).toEqual([[{ rank: 0 }, 0]]));

  test('finalizes the loggers', () => expect(logger.endings).toEqual(['success']));
});

test("the run of a subclass rejects with another rank's error", async () => {
  const fabric = Object.assign(new Failing({ devices: 2, strategy: 'ddp_spawn' }), { culprit: 1 });
  const error: unknown = await fabric.run('out of patience').catch((thrown: unknown) => thrown);
  expect(error).toBeInstanceOf(RankError);
  expect(error).toMatchObject({ rank: 1, message: expect.stringContaining('out of patience') as string });
});

test('a launch with no function says what it needs', async () => {
  await expect(new Fabric({ devices: 2 }).launch()).rejects.toThrow(/Pass launch an exported function/);
});

test('a function that cannot travel is refused before any rank starts', async () => {
  await expect(new Fabric({ devices: 2 }).launch(() => 1)).rejects.toThrow(/launch\.main/);
});
