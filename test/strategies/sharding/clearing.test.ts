import { LightningModule, nn, optim, torch, type Tensor } from 'fulmen';
import { range } from '../../support/data';
import { quietTrainer } from '../../support/training';

/** Every gradient is -1 and the rate is 1, so each weight counts its optimizer's steps. */
class Counting extends LightningModule {
  first = new nn.Parameter(torch.zeros([1]));
  second = new nn.Parameter(torch.zeros([1]));

  override trainingStep(_batch: unknown, _batchIdx: number, optimizerIdx: unknown): Tensor {
    return (optimizerIdx === 0 ? this.first : this.second).sum().neg();
  }

  override configureOptimizers() {
    return [this.first, this.second].map((parameter) => new optim.SGD([parameter], { lr: 1 }));
  }
}

test.each([1, 2, 3])("stage %i clears the second optimizer's gradients between windows", async (stage) => {
  const model = new Counting();
  const trainer = quietTrainer({
    strategy: `deepspeed_stage_${stage}`,
    devices: 1,
    accumulateGradBatches: 2,
  });
  await trainer.fit(
    model,
    range(10).map(() => torch.zeros([1])),
  );
  expect([model.first.item(), model.second.item()]).toEqual([5, 5]);
});
