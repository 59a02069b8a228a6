// What a container would run: it goes on from the last checkpoint at a URL, and leaves its weights there.
// Given a step, it says when it has got there and waits for SIGTERM.
import { once } from 'node:events';
import { LambdaCallback, torch, Trainer } from 'fulmen';
import { Dropping } from './model';

const [defaultRootDir, pauseAt] = process.argv.slice(3);

const callbacks = new LambdaCallback({
  onTrainStart: ({ globalStep }) => console.log(`from ${globalStep}`),
  async onTrainBatchEnd({ globalStep }) {
    if (globalStep !== Number(pauseAt)) return;
    const signalled = once(process, 'SIGTERM');
    console.log('paused');
    await signalled;
  },
});

async function main(): Promise<void> {
  const model = new Dropping();
  const quiet = { enableProgressBar: false, enableModelSummary: false, accelerator: 'cpu' } as const;
  const trainer = new Trainer({ ...quiet, defaultRootDir, callbacks, maxEpochs: 3 });
  const { status } = await trainer.fit(model, { ckptPath: 'last' });
  if (status === 'finished') await torch.save(model.stateDict(), `${defaultRootDir}/weights.pt`);
}

void main();
