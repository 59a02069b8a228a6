import path from 'node:path';
import * as fulmen from 'fulmen';
import { EarlyStopping, ModelCheckpoint } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { Net, trainerWith } from '../callbacks/fixtures';
import { runPython } from '../support/python';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

const cases: Record<string, object> = {
  EMAWeightAveraging: { decay: 0.9 },
  StochasticWeightAveraging: { swaLrs: 0.02, swaEpochStart: 1, annealingEpochs: 3 },
};

async function fit(name: string, side: string, maxEpochs: number, ckptPath?: string) {
  const [model, stopper] = [new Net(), new EarlyStopping('score', { mode: 'max', patience: 5 })];
  const saver = new ModelCheckpoint(scratch(name, side), { monitor: 'score', saveTopK: 2, saveLast: true });
  const callback = new fulmen[name as 'WeightAveraging'](cases[name]);
  await trainerWith([callback, stopper, saver], { maxEpochs }).fit(model, { ckptPath });
  const best = Object.keys(saver.bestKModels).map((file) => path.basename(file));
  return { head: [...model.head.weight.toTypedArray()], waitCount: stopper.waitCount, best: best.sort() };
}

test("Lightning resumes our callbacks' state, and we resume its", async () => {
  for (const name in cases) await fit(name, 'fulmen', 2);
  const output = runPython(path.join(__dirname, 'callback_states.py'), scratch(), JSON.stringify(cases));
  const byLightning = JSON.parse(output) as Record<string, Awaited<ReturnType<typeof fit>>>;

  for (const name in cases) {
    const { head, ...decisions } = await fit(name, 'whole', 5);
    for (const resumed of [byLightning[name], await fit(name, 'lightning', 5, 'last')]) {
      assertClose(resumed.head, head, { rtol: 1e-4, atol: 1e-6 });
      expect(resumed).toMatchObject(decisions);
    }
  }
});
