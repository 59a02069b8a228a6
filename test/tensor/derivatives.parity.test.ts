import { torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { reference } from '../support/reference';

type Recorded = Record<string, { value: unknown; gradients: Tensor[] }> & { inputs: Tensor[] };
type Result = Tensor | (Tensor | Tensor[])[];

const { inputs, ...cases } = reference<Recorded>('derivatives');
const [, , u, v] = inputs;
const { hessian, hvp, jacobian, jvp, vhp, vjp } = torch.autograd.functional;

const calls: Record<string, (x: Tensor, y: Tensor, options?: { createGraph: boolean }) => Result> = {
  'jacobian of one': (x, _, options) => jacobian((a) => a.sin().cumprod(1), x, options),
  'jacobian of two': (x, y, options) => jacobian((a, b) => [a.exp().matmul(b), b.square()], [x, y], options),
  'hessian of one': (_, y, options) => hessian((a) => a.logsumexp(0), y, options),
  'hessian of two': (x, y, options) => hessian((a, b) => a.matmul(b).sin().sum(), [x, y], options),
  vjp: (x, y, options) => vjp((a, b) => a.mul(b).sin(), [x, y], u, options),
  jvp: (x, y, options) => jvp((a, b) => a.mul(b).sin(), [x, y], [u, v], options),
  vhp: (_, y, options) => vhp((a) => a.logsumexp(0), y, v, options),
  hvp: (x, y, options) => hvp((a, b) => a.matmul(b).sin().sum(), [x, y], [u, v], options),
};

describe.each(Object.entries(cases))('%s', (name, { value, gradients }) => {
  test("gives PyTorch's value, also without gradients", () => {
    assertClose(
      torch.noGrad(() => calls[name](inputs[0], inputs[1])),
      value,
    );
  });

  test("has PyTorch's gradient with createGraph", () => {
    const [x, y] = inputs.map((input) => input.clone().requiresGrad_());
    const parts = [calls[name](x, y, { createGraph: true })].flat(2);
    const total = torch.stack(parts.map((part) => part.square().sum())).sum();
    assertClose(torch.autograd.grad(total, [x, y], { materializeGrads: true }), gradients);
  });
});
