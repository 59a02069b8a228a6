import { F, optim, torch, type DType } from 'fulmen';

function afterBackward(options = {}, dtype: DType = 'float32') {
  const param = torch.ones([1], { dtype, requiresGrad: true });
  const scaler = new torch.amp.GradScaler({ initScale: 8, ...options });
  scaler.scale(param.sum()).backward();
  return { param, scaler, optimizer: new optim.SGD([param], 0.5) };
}

test('gradients are unscaled once, so they can be clipped before the step', () => {
  const { param, scaler, optimizer } = afterBackward();
  expect(param.grad?.item()).toBe(8);
  scaler.unscale_(optimizer);
  expect(() => scaler.unscale_(optimizer)).toThrow(/already unscaled/);
  scaler.step(optimizer);
  expect(param.item()).toBe(0.5);
  expect(() => scaler.step(optimizer)).toThrow(/already stepped/);
});

test("another rank's overflow skips the step and lowers the scale here too", () => {
  const { param, scaler, optimizer } = afterBackward();
  scaler.reduceOverflow = (found) => void found.fill_(1);
  scaler.step(optimizer);
  expect(scaler.overflowed(optimizer)).toBe(true);
  scaler.update();
  expect([param.item(), scaler.getScale()]).toEqual([1, 4]);
});

test('a rank with no gradients still takes part in the decision', () => {
  const scaler = new torch.amp.GradScaler();
  scaler.reduceOverflow = jest.fn();
  scaler.step(new optim.SGD([torch.ones([1], { requiresGrad: true })]));
  expect(scaler.reduceOverflow).toHaveBeenCalledTimes(1);
});

test('a disabled scaler only steps', () => {
  const { param, scaler, optimizer } = afterBackward({ enabled: false });
  scaler.step(optimizer);
  scaler.update();
  expect([param.item(), scaler.getScale(), scaler.stateDict()]).toEqual([0.5, 1, {}]);
});

test('the scale can be set, and bad settings are refused', () => {
  const { scaler } = afterBackward();
  expect(() => scaler.update()).toThrow(/Call step/);
  scaler.update(32);
  expect(() => scaler.setGrowthFactor(0.5)).toThrow(/growthFactor/);
  expect(() => scaler.loadStateDict({})).toThrow(/enabled scaler/);
  expect(scaler.scale(torch.ones([])).item()).toBe(32);
});

test('float16 parameters are refused', () => {
  const { scaler, optimizer } = afterBackward({}, 'float16');
  expect(() => scaler.step(optimizer)).toThrow(/Keep the parameters in float32/);
});

test('sparse gradients are unscaled, and checked for overflow', () => {
  const table = torch.ones([3, 1], { requiresGrad: true });
  const [scaler, optimizer] = [new torch.amp.GradScaler({ initScale: 8 }), new optim.SGD([table], 0.25)];
  for (const factor of [1, Infinity]) {
    optimizer.zeroGrad();
    const rows = F.embedding(torch.tensor([1n, 1n, 2n]), table, { sparse: true });
    scaler.scale(rows.sum().mul(factor)).backward();
    scaler.step(optimizer);
    scaler.update();
  }
  expect([table.tolist(), scaler.getScale()]).toEqual([[[1], [0.5], [0.75]], 4]);
});
