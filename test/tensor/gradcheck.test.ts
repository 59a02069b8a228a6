import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const { functional, gradcheck, GradcheckError, gradgradcheck } = torch.autograd;
const leaf = (...shape: number[]) => torch.randn(shape, { dtype: 'float64', requiresGrad: true });

/** A square of the positive part, whose backward pass is off by `factor` and can hide its input from the graph. */
class Square extends torch.autograd.Function {
  static forward(ctx: torch.autograd.FunctionCtx, x: Tensor, factor: number, detaches: boolean) {
    ctx.saveForBackward(x);
    ctx.mask = x.gt(0);
    ctx.settings = { factor, detaches };
    return x.square().mul(x.gt(0));
  }

  static backward(ctx: torch.autograd.FunctionCtx, grad: Tensor) {
    const [x] = ctx.savedTensors;
    const mask = ctx.mask as Tensor;
    const { factor, detaches } = ctx.settings as { factor: number; detaches: boolean };
    return [
      grad
        .mul(mask)
        .mul(detaches ? x.detach() : x)
        .mul(2 * factor),
      null,
      null,
    ];
  }
}

const x = torch.tensor([[0.5, -1, 2]], { dtype: 'float64', requiresGrad: true });
const square = (input: Tensor, factor: number, detaches: boolean) => Square.apply(input, factor, detaches);

test('gradcheck passes a right backward pass', () => {
  expect(gradcheck(square, [x, 1, false])).toBe(true);
});

test('gradcheck says where a wrong backward pass differs', () => {
  const call = () => gradcheck(square, [x, 1.5, false]);
  expect(call).toThrow(GradcheckError);
  expect(call).toThrow(
    /input 0 is wrong in 2 of 9 places.*backward gives 1.5 and finite differences (1|0.99)/,
  );
});

test('gradcheck gives false in place of an error on request', () => {
  expect(gradcheck(square, [x, 1.5, false], { raiseException: false })).toBe(false);
});

test('gradcheck fails an output that was cut from the graph', () => {
  expect(gradcheck((input: Tensor) => input.detach().mul(2), x, { raiseException: false })).toBe(false);
});

test('gradcheck covers several outputs, complex numbers and transposed inputs', () => {
  const z = torch.randn([2], { dtype: 'complex128', requiresGrad: true });
  const transposed = leaf(2, 3).detach().t().requiresGrad_();
  expect(gradcheck((a: Tensor, b: Tensor) => [a.exp().mul(b), b.argmax(), a.abs()], [z, transposed])).toBe(
    true,
  );
});

test("gradcheck reaches a module's parameters, and leaves them as they were", () => {
  const layer = new nn.Linear(3, 2).double();
  const before = layer.weight.detach().clone();
  expect(gradcheck(() => layer.forward(x).tanh(), layer.parameters())).toBe(true);
  assertClose([layer.weight.detach(), layer.weight.grad], [before, null], { rtol: 0, atol: 0 });
});

test('gradcheck refuses inputs that need no gradient', () => {
  expect(() => gradcheck((input: Tensor) => input, x.detach())).toThrow(
    /none of the inputs has requiresGrad/,
  );
});

test('gradgradcheck tells a backward pass that can be differentiated from one that cannot', () => {
  const results = [false, true].map((detaches) =>
    gradgradcheck(square, [x, 1, detaches], { raiseException: false }),
  );
  expect(results).toEqual([true, false]);
});

test('strict refuses a Jacobian in an input that is not used', () => {
  expect(() => functional.jacobian((a) => a.exp(), [x, leaf(2)], { strict: true })).toThrow(
    /does not depend on input 1/,
  );
});

test('the Hessian of a linear function is zeros', () => {
  assertClose(
    functional.hessian((a) => a.mul(3).sum(), leaf(2)),
    torch.zeros([2, 2], { dtype: 'float64' }),
  );
});

test('hessian refuses a function of several values', () => {
  expect(() => functional.hessian((a) => a.exp(), x)).toThrow(/must return a tensor of one element/);
});
