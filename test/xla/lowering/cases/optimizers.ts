// Cases for the fused optimizers and the `_foreach` operators.
import { torch, type Tensor } from 'fulmen';
import type { Cases } from '../fixtures/compare';
import type { Draw } from '../fixtures/draw';
import { each } from './elementwise';

const { aten } = torch.ops;
const SHAPES = [[3, 2], [4]];

const list = (d: Draw, low = -2): Tensor[] =>
  SHAPES.map((shape) => d.given(() => torch.empty(shape).uniform_(low, 2).to(d.dtype)));
const steps = (d: Draw): Tensor[] => SHAPES.map(() => d.integers([], 1, 9, 'float32'));
const numbers = (d: Draw): number[] => SHAPES.map(() => d.real(0.5, 2));

function common(d: Draw): object {
  const foundInf = d.pick(null, null, d.integers([], 0, 1, 'float32'));
  return { lr: d.real(0.1, 1), weightDecay: d.pick(0, 0.3), maximize: d.flag(), foundInf };
}

export const optimizers: Cases = {
  ...each('_fused_adam_ _fused_adamw_', (op) => (d) => {
    const amsgrad = d.flag();
    const options = { ...common(d), beta1: d.real(0.3, 0.9), beta2: d.real(0.5, 0.99), eps: 0.01, amsgrad };
    op(list(d), list(d), list(d), list(d, 0), amsgrad ? list(d, 0) : [], steps(d), options);
    return null;
  }),
  _fused_sgd_(d) {
    const options = { ...common(d), dampening: d.pick(0, 0.2), nesterov: d.flag(), isFirstStep: d.flag() };
    aten._fused_sgd_(list(d), list(d), list(d), { ...options, momentum: d.real(0.1, 0.9) });
    aten._fused_sgd_(list(d), list(d), [], { ...options, momentum: 0 });
    return null;
  },
  _fused_adagrad_(d) {
    aten._fused_adagrad_(list(d), list(d), list(d, 0), steps(d), {
      ...common(d),
      lrDecay: d.real(0, 1),
      eps: 0.01,
    });
    return null;
  },
  ...each(
    '_foreach_add _foreach_sub _foreach_mul _foreach_div _foreach_maximum _foreach_clamp_min _foreach_clamp_max _foreach_pow',
    (op, name) => (d) => {
      const other = (): unknown => d.pick<unknown>(d.real(0.5, 2), numbers(d), list(d, 0.5));
      aten[`${name}_`](list(d, 0.5), other());
      return op<Tensor[]>(list(d, 0.5), other());
    },
  ),
  ...each(
    '_foreach_addcmul_ _foreach_addcdiv_',
    (op) => (d) => (op(list(d), list(d), list(d, 0.5), d.pick<unknown>(d.real(), numbers(d))), null),
  ),
  ...each('_foreach_sqrt _foreach_neg _foreach_abs _foreach_max', (op) => (d) => op<Tensor[]>(list(d, 0))),
  _foreach_lerp_: (d) => (
    aten._foreach_lerp_(list(d), list(d), d.pick<unknown>(d.real(0, 1), numbers(d), list(d))),
    null
  ),
  _foreach_norm: (d) => aten._foreach_norm<Tensor[]>(list(d), d.pick(1, 2, Infinity)),
  _foreach_copy_: (d) => (aten._foreach_copy_(list(d), list(d)), null),
  _foreach_zero_: (d) => (aten._foreach_zero_(list(d)), null),
  unscale: (d) =>
    [[1], [1, NaN], [1, -Infinity]].map((choices) => {
      const [foundInf, inverse] = [d.among([0], [], 'float32'), d.data([], 0.5, 2, 'float32')];
      aten._amp_foreach_non_finite_check_and_unscale_([d.among(choices, [8]), ...list(d)], foundInf, inverse);
      return foundInf;
    }),
  updateScale: (d) =>
    [
      [0, 1, 8],
      [0, 2, 8],
      [0, 2, 3e38],
      [1, 2, 8],
    ].map(([found, successes, scale]) =>
      aten._amp_update_scale_(
        d.among([scale], [], 'float32'),
        d.among([successes], [], 'int32'),
        d.among([found], [], 'float32'),
        2,
        0.5,
        3,
      ),
    ),
  scaledSum: (d) => aten._foreach_add<Tensor[]>(list(d), list(d), { alpha: d.real() }),
  byTensor: (d) => (aten._foreach_mul_(list(d), d.data([])), null),
};
