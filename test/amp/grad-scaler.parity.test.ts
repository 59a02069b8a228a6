import { optim, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';

type Recorded = Record<'x' | 'y' | 'start' | 'end', Tensor> & { scales: number[]; state: object };

test("float16 training has PyTorch's scales, skipped steps and weights, across a save and restore", () => {
  const { x, y, start, end, scales, state } = reference<Recorded>('grad_scaler');
  const weight = start.requiresGrad_();
  const optimizer = new optim.SGD([weight], { lr: 0.05, momentum: 0.9 });
  let scaler = new torch.amp.GradScaler('cpu', { initScale: 2 ** 19, growthInterval: 3 });

  const seen = scales.map((_, step) =>
    torch.scope(() => {
      if (step === 10) {
        const saved = scaler.stateDict();
        scaler = new torch.amp.GradScaler('cpu');
        scaler.loadStateDict(saved);
      }
      optimizer.zeroGrad();
      const forward = () => x.matmul(weight).float().sub(y).square().mean();
      scaler.scale(torch.amp.autocast({ deviceType: 'cpu', dtype: 'float16' }, forward)).backward();
      scaler.step(optimizer);
      scaler.update();
      return scaler.getScale();
    }),
  );
  expect(scales[0]).toBeLessThan(2 ** 19);
  expect(seen).toEqual(scales);
  expect(scaler.stateDict()).toEqual(state);
  assertClose(weight.detach(), end, { rtol: 1e-3, atol: 1e-3 });
});
