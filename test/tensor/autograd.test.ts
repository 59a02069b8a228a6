import { F, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { grad } = torch.autograd;
type Ctx = torch.autograd.FunctionCtx;
const leaf = (...values: number[]) => torch.tensor(values, { requiresGrad: true });

describe('backward', () => {
  test('accumulates, and needs a gradient for a non-scalar', () => {
    const x = leaf(1, 2);
    expect(x.grad).toBeNull();
    x.pow(2).sum().backward();
    x.mul(1).backward(torch.tensor([10, 20]));
    expect(x.grad!.tolist()).toEqual([12, 24]);
    expect(() => x.mul(1).backward()).toThrow(/scalar outputs/);
    expect(() => torch.autograd.backward([x.sum(), x.sum()], [null])).toThrow('1 gradients for 2 outputs');
  });

  test('frees the graph unless told to retain it', () => {
    const loss = leaf(1).exp().sum();
    loss.backward({ retainGraph: true });
    loss.backward();
    expect(() => loss.backward()).toThrow(/second time/);
  });

  test('refuses an assigned gradient of another shape or dtype', () => {
    expect(() => (leaf(1).grad = torch.ones([2]))).toThrow(/must be Float\[1]/);
    expect(() => (leaf(1).grad = torch.ones([1]).double())).toThrow(/Double/);
  });
});

describe('autograd.grad', () => {
  test('gives higher derivatives and leaves grad alone', () => {
    const x = leaf(2);
    const [first] = grad(x.pow(3), x, { createGraph: true });
    expect([first.item(), grad(first, x)[0].item(), x.grad]).toEqual([12, 12, null]);
  });

  test('treats an unused input as told', () => {
    const [x, unused] = [leaf(1), leaf(1)];
    expect(() => grad(x.sum(), unused)).toThrow(/not have been used/);
    expect(grad(x.sum(), unused, { allowUnused: true })).toEqual([null]);
    expect(grad(x.sum(), unused, { materializeGrads: true })[0].tolist()).toEqual([0]);
  });
});

describe('a tensor hook', () => {
  test('can replace the gradient until it is removed', () => {
    const x = leaf(1);
    const hook = x.registerHook((gradient) => gradient.mul(10));
    x.sum().backward();
    hook.remove();
    x.sum().backward();
    expect(x.grad!.item()).toBe(11);
  });

  test('can remove itself and free its tensor while it runs', () => {
    const x = leaf(1);
    const y = x.mul(2);
    const hook = y.registerHook(() => {
      hook.remove();
      y.dispose();
    });
    y.sum().backward();
    expect(x.grad!.item()).toBe(2);
  });

  test('throws through backward with its own stack, and leaves autograd working', () => {
    const x = leaf(1);
    const y = x.mul(2);
    const thrown = new Error('mine');
    y.registerHook(() => {
      throw thrown;
    });
    expect(() => y.sum().backward()).toThrow(expect.objectContaining({ stack: thrown.stack }) as Error);
    expect(torch.isGradEnabled()).toBe(true);
    expect(grad(x.mul(3), x)[0].item()).toBe(3);
  });

  test('cannot change the shape', () => {
    const x = leaf(1);
    x.registerHook(() => torch.ones([2]));
    expect(() => x.sum().backward()).toThrow(/hook returns must be/);
  });

  test('can run after accumulation, and at the end of the pass', () => {
    const x = leaf(1);
    const events: unknown[] = [];
    x.registerPostAccumulateGradHook((done) => {
      torch.autograd.queueCallback(() => events.push('end'));
      events.push(done.grad!.item());
    });
    x.mul(4).backward();
    expect(events).toEqual([4, 'end']);
  });
});

describe('a custom Function', () => {
  class ScaledSquare extends torch.autograd.Function {
    static forward(ctx: Ctx & { scale: number }, x: Tensor, scale: number) {
      ctx.saveForBackward(x);
      ctx.scale = scale;
      return x.mul(x).mul(scale);
    }
    static backward(ctx: Ctx & { scale: number }, gradient: Tensor) {
      return [gradient.mul(ctx.savedTensors[0]).mul(2 * ctx.scale), null];
    }
  }

  test('supplies first and second derivatives, after its scope has ended', () => {
    const x = leaf(3);
    const y = torch.scope(() => ScaledSquare.apply(x.mul(1), 5));
    const [first] = grad(y, x, { createGraph: true });
    expect([y.item(), first.item(), grad(first, x)[0].item()]).toEqual([45, 30, 10]);
  });

  test('notices that a saved tensor was changed', () => {
    const input = leaf(3).mul(1);
    const y = ScaledSquare.apply(input, 1);
    input.add_(1);
    expect(() => y.backward()).toThrow(/inplace operation/);
  });

  test('can have several outputs, work in place and hold tensors in its context', () => {
    class Rectify extends torch.autograd.Function {
      static forward(ctx: Ctx & { mask: Tensor }, x: Tensor): [Tensor, Tensor] {
        ctx.mask = x.gt(0);
        const count = ctx.mask.sum().float();
        ctx.markDirty(x);
        ctx.markNonDifferentiable(count);
        return [x.relu_(), count];
      }
      static backward(ctx: Ctx & { mask: Tensor }, gradient: Tensor) {
        return gradient.mul(ctx.mask);
      }
    }
    const x = leaf(-1, 2);
    const input = x.mul(3);
    const [output, count] = torch.scope(() => Rectify.apply(input));
    expect(output).toBe(input);
    expect(count.requiresGrad).toBe(false);
    expect(grad(output.sum(), x)[0].tolist()).toEqual([0, 3]);
  });

  test('must return a gradient for each argument', () => {
    class Add extends torch.autograd.Function {
      static forward = (_ctx: Ctx, a: Tensor, b: Tensor) => a.add(b);
      static backward = (_ctx: Ctx, gradient: Tensor) => gradient;
    }
    expect(() => Add.apply(leaf(1), leaf(2)).backward()).toThrow(/Add\.backward: .*each of the 2 arguments/);
  });
});

describe('checkpoint', () => {
  const weight = torch.randn([4, 4], { requiresGrad: true });
  const input = torch.randn([3, 4]);
  const block = (x: Tensor) => F.dropout(x.matmul(weight).tanh(), 0.5);

  function gradientAndNextDraw(forward: () => Tensor) {
    torch.manualSeed(0);
    const loss = torch.autocast({ deviceType: 'cpu' }, () => torch.scope(() => forward().sum()));
    return [grad(loss, weight, { retainGraph: true }), grad(loss, weight), torch.rand([1])];
  }

  test('gives the same bits with dropout, autocast, a shared weight and nesting', () => {
    const twice = (x: Tensor) => block(torch.checkpoint(block, x));
    assertClose(
      gradientAndNextDraw(() => torch.checkpoint(({ x }) => twice(x), { x: block(input) })),
      gradientAndNextDraw(() => block(block(block(input)))),
      { rtol: 0, atol: 0 },
    );
  });

  test('runs its function once more, during backward', () => {
    const counted = jest.fn(block);
    const loss = torch.checkpoint(counted, input).sum();
    expect(counted).toHaveBeenCalledTimes(1);
    grad(loss, weight);
    expect(counted).toHaveBeenCalledTimes(2);
  });

  test('refuses a function that does other work the second time, and a changed input', () => {
    let calls = 0;
    const fickle = torch.checkpoint((x) => (calls++ ? x.sin().sin() : x.sin()), leaf(1));
    expect(() => fickle.backward()).toThrow(/same work/);
    const changed = leaf(1).mul(1);
    const output = torch.checkpoint((x) => x.sin(), changed);
    changed.add_(1);
    expect(() => output.backward()).toThrow(/changed in place/);
  });
});

test('anomaly mode stops at NaN and names the forward call', () => {
  const warnings = jest.spyOn(process, 'emitWarning').mockImplementation();
  const culprit = (x: Tensor) => x.sqrt();
  expect(() => torch.autograd.detectAnomaly(() => culprit(leaf(-1)).backward())).toThrow(
    /SqrtBackward0.*nan/,
  );
  expect(warnings).toHaveBeenCalledWith(expect.stringContaining('culprit'), 'FulmenWarning');
  warnings.mockRestore();
});
