// What docs/gpu.md says of the GPU's memory after a run.
import { setImmediate } from 'node:timers/promises';
import { LightningModule, nn, optim, torch, type Tensor, type TrainerOptions } from 'fulmen';
import { callback, quietTrainer } from '../support/training';

class Collecting extends LightningModule {
  layer = new nn.Linear(4, 4);

  override trainingStep(x: Tensor): Tensor {
    const loss = this.layer.forward(x).sum();
    this.log('loss', loss, { onEpoch: true });
    return loss;
  }

  override trainingEpochEnd(): void {}

  override validationStep(x: Tensor): void {
    this.log('val_loss', this.layer.forward(x).sum());
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.Adam(this.parameters());
  }
}

function failingIn(hook: string): TrainerOptions {
  let calls = 0;
  const fail = (): void => {
    if (++calls === 3) throw new Error('planned');
  };
  return { callbacks: callback({ [hook]: fail }) };
}

/** The GPU's memory is the whole process's, and what an earlier test file left goes only some turns after a collection. */
async function allocated(): Promise<number> {
  for (let turn = 0; turn < 4; turn++) {
    // Counting frees the tensors that nothing reaches.
    torch.liveTensors();
    await setImmediate();
  }
  return torch.cuda.memoryAllocated();
}

test.each<[string, TrainerOptions]>([
  ['has finished', {}],
  ['has stopped inside an epoch', { maxSteps: 1 }],
  ['has failed in a batch', failingIn('onTrainBatchEnd')],
  ['has failed in a validation', failingIn('onValidationBatchEnd')],
])('a Trainer that %s holds only the model and its optimizers on the GPU', async (_, options) => {
  const batches = Array.from({ length: 4 }, () => torch.ones([2, 4]));
  const fit = async (): Promise<[Collecting, ReturnType<typeof quietTrainer>]> => {
    const [model, trainer] = [
      new Collecting(),
      quietTrainer({ accelerator: 'cuda', devices: 1, accumulateGradBatches: 2, ...options }),
    ];
    await trainer.fit(model, batches, batches).catch((error: Error) => {
      if (error.message !== 'planned') throw error;
    });
    return [model, trainer];
  };
  // cuBLAS keeps a workspace from its first call on.
  torch.scope(
    () =>
      void new nn.Linear(4, 4, { device: 'cuda' })
        .forward(torch.ones([2, 4], { device: 'cuda' }))
        .sum()
        .backward(),
  );
  const before = await allocated();
  const [model, trainer] = await fit();
  expect(model.device).toBe('cuda:0');

  for (const optimizer of trainer.optimizers) optimizer.state.clear();
  model.zeroGrad();
  model.cpu();
  expect([await allocated(), trainer.globalStep > 0]).toEqual([before, true]);
});
