import { torch, type Tensor, type TrainerView } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reportOn } from '#lib/cli/checkpoint-report';
import { runPython } from '../support/python';

import { useScratch } from '../support/scratch';
import { callback, quietTrainer } from '../support/training';
import { Regressor } from '../trainer/fixtures/regressor';

const inScratch = useScratch();

const LIGHTNING = `
import sys, torch, lightning as L
from lightning_runs import Regressor, trainer
folder = sys.argv[1]
report = {"schedule": Regressor.load_from_checkpoint(f"{folder}/epoch.ckpt").hparams.schedule}

def start():
    model = Regressor()
    model.load_state_dict(torch.load(f"{folder}/start.pt"))
    loader = torch.utils.data.DataLoader(torch.load(f"{folder}/batches.pt"), batch_size=None)
    return model, loader, loader

class Steps(L.Callback):
    def __init__(self):
        self.seen = []
    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.seen.append([trainer.current_epoch, batch_idx, trainer.global_step])

for name in ["epoch", "batch"]:
    model, training, validation = start()
    steps = Steps()
    trainer(max_epochs=3, callbacks=[steps]).fit(model, training, validation, ckpt_path=f"{folder}/{name}.ckpt")
    report[name] = {"first": steps.seen[0], "last": steps.seen[-1], "weights": dict(model.state_dict())}

saver = L.pytorch.callbacks.ModelCheckpoint(folder, "theirs-{step}", every_n_train_steps=2, save_top_k=-1)
run = trainer(max_epochs=2, callbacks=[saver], enable_checkpointing=True)
run.fit(*start())
run.save_checkpoint(f"{folder}/theirs-end.ckpt")
torch.save(report, f"{folder}/report.pt")
`;

test("Lightning resumes our checkpoints at the right step, and we resume Lightning's", async () => {
  torch.manualSeed(0);
  const training = Array.from({ length: 4 }, () => [torch.randn([4, 4]), torch.randn([4, 1])]);
  const validation = training;
  await torch.save(training, inScratch('batches.pt'));
  const model = new Regressor({ schedule: 'step' });
  await torch.save(model.stateDict(), inScratch('start.pt'));
  const saveAt = (step: number, name: string) => (trainer: TrainerView) =>
    trainer.globalStep === step ? trainer.saveCheckpoint(inScratch(name)) : undefined;
  const callbacks = callback({
    onTrainEpochEnd: saveAt(4, 'epoch.ckpt'),
    onTrainBatchEnd: saveAt(6, 'batch.ckpt'),
  });
  await quietTrainer({ maxEpochs: 3, callbacks }).fit(model, training, validation);

  runPython('-c', LIGHTNING, inScratch());

  const report = await torch.load<{ epoch: { weights: Record<string, Tensor> } }>(inScratch('report.pt'));
  expect(report).toMatchObject({
    schedule: 'step',
    epoch: { first: [1, 0, 4], last: [2, 3, 11] },
    batch: { first: [1, 2, 6], last: [2, 3, 11] },
  });
  assertClose(report.epoch.weights, model.stateDict());

  for (const name of ['theirs-step=4.ckpt', 'theirs-step=6.ckpt', 'theirs-end.ckpt']) {
    const resumed = await Regressor.loadFromCheckpoint(inScratch(name));
    const result = await quietTrainer({ maxEpochs: 3 }).fit(resumed, training, validation, {
      ckptPath: inScratch(name),
    });
    expect(result).toMatchObject({ epochs: 3, steps: 12 });
    assertClose(resumed.stateDict(), model.stateDict());
  }
  expect(await reportOn(inScratch('theirs-step=6.ckpt'))).toMatchObject({
    writer: 'lightning',
    epoch: 1,
    globalStep: 6,
    resumable: true,
    hyperParameters: { schedule: 'step' },
    weights: Object.entries(model.stateDict()).map(([name, { shape }]) => ({ name, shape })),
  });
});
