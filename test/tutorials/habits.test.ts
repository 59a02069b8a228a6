// Code as a PyTorch user types it. The claim is that it compiles with no cast, which the type check of the tests shows.
/* eslint-disable @typescript-eslint/no-unsafe-argument, @typescript-eslint/no-unsafe-call, @typescript-eslint/no-unsafe-member-access -- These fields are `any` on purpose. */
import { LightningModule, nn, optim, torch, type Tensor } from 'fulmen';
import { quietTrainer } from '../support/training';

test('several optimizers and schedulers can be destructured', async () => {
  class Pair extends LightningModule {
    override automaticOptimization = false;
    nets = [new nn.Linear(1, 1), new nn.Linear(1, 1)];
    rates: number[] = [];
    override trainingStep() {
      const [first, second] = this.optimizers();
      const [, forSecond] = this.lrSchedulers();
      first.step();
      second.step();
      forSecond.step();
      this.rates = this.optimizers().map(({ paramGroups }) => paramGroups[0].lr);
    }
    override configureOptimizers() {
      const optimizers = this.nets.map((net) => new optim.SGD(net.parameters(), 1));
      return optimizers.map((optimizer) => ({
        optimizer,
        lrScheduler: new optim.lrScheduler.ExponentialLR(optimizer, 0.5),
      }));
    }
  }
  const model = new Pair();
  await quietTrainer().fit(model, [torch.ones([1])]);
  expect(model.rates).toEqual([1, 0.5]);
});

test("a Function's context takes any field", () => {
  class Relu extends torch.autograd.Function {
    static forward(ctx: torch.autograd.FunctionCtx, x: Tensor) {
      ctx.mask = x.gt(0);
      return x.mul(ctx.mask);
    }
    static backward(ctx: torch.autograd.FunctionCtx, grad: Tensor) {
      return grad.mul(ctx.mask);
    }
  }
  const x = torch.tensor([-1, 2], { requiresGrad: true });
  Relu.apply(x).sum().backward();
  expect(x.grad?.tolist()).toEqual([0, 1]);
});

test("an optimizer's state holds tensors and numbers", () => {
  class Momentum extends optim.Optimizer<{ lr: number }> {
    protected override update({ params, lr }: optim.ParamGroup) {
      for (const param of params) {
        const state = this.state.get(param);
        state.velocity ??= torch.zerosLike(param);
        state.count ??= 0;
        state.count += 1;
        param.sub_(state.velocity.add_(param.grad), { alpha: lr });
      }
    }
  }
  const param = torch.zeros([], { requiresGrad: true });
  const optimizer = new Momentum([param], { lr: 1 });
  param.backward();
  optimizer.step();
  optimizer.step();
  expect([
    param.item(),
    optimizer.state.get(param).velocity.item(),
    optimizer.stateDict().state[0].count,
  ]).toEqual([-3, 2, 2]);
});
