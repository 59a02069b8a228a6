// Sharded models by name, and code on rank 0 that uses them alone.
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { DataLoader, Fabric, mergeLora, Predictor } from 'fulmen';
import { AutoModelForCausalLM, FineTuner, type CausalLM } from 'fulmen/models';
import { assertClose } from 'fulmen/testing';
import { ids } from '../models/tiny';
import { nodeCommand, reportsOf, start } from '../support/ranks';
import { quietTrainer } from '../support/training';
import { adapted, PROMPT, ROWS, trainAdapters, WRITING } from './fixtures/llama';
import type { Report } from './fixtures/sharded-script';

describe('after a Fabric has trained adapters under fsdp', () => {
  let folder: string;
  let report: Report;
  let plain: CausalLM;
  let text: unknown;

  beforeAll(async () => {
    folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
    const script = path.join(__dirname, 'fixtures', 'sharded-script.ts');
    [report] = reportsOf<Report>(await start(nodeCommand(script, folder)).ending);
    plain = mergeLora(await trainAdapters(new Fabric({ accelerator: 'cpu' })));
    text = (await plain.generate(PROMPT, WRITING)).tolist();
  });

  afterAll(() => rmSync(folder, { recursive: true }));

  test("rank 0 saves one process's model", async () => {
    const saved = await AutoModelForCausalLM.fromPretrained(folder);
    assertClose(saved.stateDict(), plain.stateDict(), { rtol: 0, atol: 1e-5 });
  });

  test("rank 0 writes one process's text", () => expect(report.text).toEqual(text));

  test('rank 0 makes a whole copy, as a Predictor needs', () => expect(report.textOfCopy).toEqual(text));

  test('rank 0 is told why it cannot run the model once the other has exited', () =>
    expect(report.alone).toMatch(/^RankError: .*rank 1 left while the others still needed it.*teardown/));

  test('rank 1 is refused a job of two ranks, which would end its own run', () =>
    expect(report.job).toMatch(/started as a rank of another run/));

  test('adapters that were added after setup are refused', () =>
    expect(report.lateAdapters).toMatch(/got '.*lora_A.weight' after it was set up/));
});

test('a Predictor of a model that a fit has sharded is refused, and the fit goes on', async () => {
  const [tuner, stop] = [new FineTuner(adapted()), new AbortController()];
  const loader = new DataLoader([...ids(ROWS)].map((inputIds) => ({ inputIds, labels: inputIds })));
  const trainer = quietTrainer({ strategy: 'fsdp', devices: 2, maxEpochs: -1 });
  const fitting = trainer.fit(tuner, loader, { signal: stop.signal });
  while (trainer.globalStep < 1) await Promise.race([fitting, setTimeout(10)]);
  const refusal = await Predictor.create(tuner)
    .catch(String)
    .finally(() => stop.abort());
  expect([refusal, (await fitting).status]).toEqual([
    expect.stringMatching(/code beside that fit cannot read it/),
    'stopped',
  ]);
});
