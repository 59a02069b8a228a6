import { nn, optim, torch, type Tensor } from 'fulmen';
import { startCounting } from '../cuda-simulator';

function syncsPerStep(make: (params: Tensor[]) => optim.Optimizer): number {
  const layer = new nn.Linear(4, 4, { device: 'cuda' });
  const [optimizer, scaler] = [make(layer.parameters()), new torch.amp.GradScaler()];
  const step = (): void => {
    optimizer.zeroGrad();
    scaler.scale(layer.forward(torch.ones([2, 4], { device: 'cuda' })).sum()).backward();
    scaler.step(optimizer);
    scaler.update();
  };
  step();
  const counted = startCounting();
  step();
  return counted().syncs;
}

test.each<[string, (params: Tensor[]) => optim.Optimizer]>([
  ['SGD', (params) => new optim.SGD(params)],
  ['SGD with momentum', (params) => new optim.SGD(params, { momentum: 0.9 })],
  ['Adam', (params) => new optim.Adam(params)],
  ['AdamW', (params) => new optim.AdamW(params)],
  ['Adagrad', (params) => new optim.Adagrad(params)],
])('a scaled step of %s does not wait for the GPU', (_, make) => {
  expect(syncsPerStep(make)).toBe(0);
});

test("a scaled step of a user's subclass waits for the verdict", () => {
  class Clamped extends optim.Adam {}
  expect(syncsPerStep((params) => new Clamped(params))).toBe(1);
});
