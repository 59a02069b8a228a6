// The order in which dp and ddp2 give work to two GPUs.
import { LightningModule, nn, optim, torch, type Tensor } from 'fulmen';
import { only, startTrace, type TraceEvent } from '../cuda-simulator';
import { range } from '../support/data';
import { callback, quietTrainer } from '../support/training';

class Marked extends LightningModule {
  net = new nn.Sequential(new nn.Linear(4, 8), new nn.BatchNorm1d(8), new nn.Tanh(), new nn.Linear(8, 1));
  devices: string[][] = [];

  override trainingStep(x: Tensor): Tensor {
    this.devices.push([x.device, this.device, torch.empty([0], { device: 'cuda' }).device]);
    return this.net.forward(x).sum();
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters());
  }
}

describe.each(['dp', 'ddp2'])('%s', (strategy) => {
  const model = new Marked();
  let events: TraceEvent[];

  beforeAll(async () => {
    let traced: () => TraceEvent[];
    const callbacks = callback({
      onTrainBatchStart: () => void (traced = startTrace()),
      onTrainBatchEnd: () => void (events = traced()),
    });
    const batches = range(3).map(() => torch.ones([7, 4]));
    await quietTrainer({ accelerator: 'cuda', devices: 2, strategy, callbacks }).fit(model, batches);
  });

  test("a replica's GPU is the current one", () => {
    expect(model.devices.slice(-2)).toEqual(['cuda:0', 'cuda:1'].map((device) => [device, device, device]));
  });

  test('the first GPU is current again after a step', () => {
    expect(torch.cuda.currentDevice()).toBe(0);
  });

  test('a step never waits for a GPU', () => {
    expect(only('sync', events)).toEqual([]);
  });

  test.each([
    ['forward', /tanh_kernel/],
    ['backward', /tanh_backward/],
  ])('neither GPU waits for the other between their %s passes', (_, mark) => {
    const marks = events.flatMap((event, at) =>
      event.kind === 'kernel' && mark.test(event.name) ? { at, device: event.device } : [],
    );
    expect(marks.map(({ device }) => device).sort()).toEqual([0, 1]);
    const between = events.slice(marks[0].at, marks[1].at);
    expect(only('wait', between).filter(({ device, forDevice }) => device !== forDevice)).toEqual([]);
  });
});
