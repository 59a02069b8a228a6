// `nn.init`: ways to fill a tensor in place, outside autograd. Each draws its random numbers in PyTorch's
// order and by PyTorch's arithmetic, so that one seed gives the same weights in both.
import { bindArguments, checkChoice, required, type Arguments } from '../common/arguments';
import { product } from '../common/shapes';
import { describe } from '../common/values';
import * as torch from '../tensor';
import { Tensor, type Generator } from '../tensor';
import { initOrDefer } from './deferred-init';

const LINEAR = [
  'linear',
  'conv1d',
  'conv2d',
  'conv3d',
  'conv_transpose1d',
  'conv_transpose2d',
  'conv_transpose3d',
] as const;
const NONLINEARITIES = [...LINEAR, 'sigmoid', 'tanh', 'relu', 'leaky_relu', 'selu'] as const;

/** The functions whose gain {@link calculateGain} knows. */
export type Nonlinearity = (typeof NONLINEARITIES)[number];

type Drawing<Options, Order extends (keyof Options)[]> = Arguments<Options & Source, [...Order, 'generator']>;
type Source = { generator?: Generator | null };
type Sparse = { sparsity: number; std?: number };
type Kaiming = { a?: number; mode?: 'fan_in' | 'fan_out'; nonlinearity?: Nonlinearity };

function bind<Options extends object>(name: string, args: readonly unknown[], defaults: Options) {
  return bindArguments(`nn.init.${name}`, args, {
    ...defaults,
    generator: null as Generator | null,
  } as Required<Options & Source>);
}

function checkTensor(name: string, tensor: Tensor, leastDims = 0, mostDims = Infinity): void {
  if (!(tensor instanceof Tensor))
    throw new TypeError(`nn.init.${name}: expected a tensor, received ${describe(tensor)}.`);
  if (tensor.dim() >= leastDims && tensor.dim() <= mostDims) return;
  const wanted =
    mostDims === Infinity ? `at least ${leastDims}` : [...new Set([leastDims, mostDims])].join(' to ');
  throw new RangeError(
    `nn.init.${name}: needs ${wanted} dimensions, received shape [${tensor.shape.join(', ')}].`,
  );
}

/** Runs `write` without gradients and frees its temporaries. */
function fill<T extends Tensor>(name: string, tensor: T, write: () => unknown): T {
  checkTensor(name, tensor);
  if (tensor.device !== 'meta')
    initOrDefer(tensor, () => torch.noGrad(() => torch.scope(() => void write())));
  return tensor;
}

/** The factor by which to scale weights that feed `nonlinearity`. `param` is the slope of `leaky_relu`. */
export function calculateGain(
  nonlinearity: Nonlinearity,
  ...args: Arguments<{ param?: number | null }, ['param']>
): number {
  const { param } = bindArguments<{ param?: number | null }>('nn.init.calculateGain', args, { param: null });
  switch (checkChoice('nn.init.calculateGain', 'nonlinearity', nonlinearity, NONLINEARITIES)) {
    case 'tanh':
      return 5 / 3;
    case 'relu':
      return Math.SQRT2;
    case 'leaky_relu':
      return Math.sqrt(2 / (1 + (param ?? 0.01) ** 2));
    case 'selu':
      return 3 / 4;
    default:
      return 1;
  }
}

/** How many inputs feed each output of a weight `[out, in, …kernel]`, and how many outputs each input feeds. */
export function fans(weight: Tensor): { fanIn: number; fanOut: number } {
  checkTensor('fans', weight, 2);
  const [outputs, inputs, ...kernel] = weight.shape;
  const field = product(kernel);
  return { fanIn: inputs * field, fanOut: outputs * field };
}

/** Draws from U(a, b). */
export function uniform_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<{ a?: number; b?: number }, ['a', 'b']>
): T {
  const { a, b, generator } = bind('uniform_', args, { a: 0, b: 1 });
  return fill('uniform_', tensor, () => tensor.uniform_(a, b, { generator }));
}

/** Draws from N(mean, std²). */
export function normal_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<{ mean?: number; std?: number }, ['mean', 'std']>
): T {
  const { mean, std, generator } = bind('normal_', args, { mean: 0, std: 1 });
  return fill('normal_', tensor, () => tensor.normal_(mean, std, { generator }));
}

/** Fills `tensor` by `draw`, then draws again wherever `draw` returned true, until nowhere is left. */
function rejectionSample(tensor: Tensor, draw: (into: Tensor) => Tensor): void {
  const pending = draw(tensor);
  while (pending.any().item()) {
    torch.scope(() => {
      const candidates = torch.emptyLike(tensor);
      const rejected = draw(candidates);
      tensor.copy_(torch.where(pending, candidates, tensor));
      pending.logicalAnd_(rejected);
    });
  }
}

/** Draws from N(mean, std²) restricted to [a, b]. The bounds are values, not multiples of `std`. */
export function truncNormal_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<{ mean?: number; std?: number; a?: number; b?: number }, ['mean', 'std', 'a', 'b']>
): T {
  const { mean, std, a, b, generator } = bind('truncNormal_', args, { mean: 0, std: 1, a: -2, b: 2 });
  if (!(std > 0 && a <= b && Number.isFinite(mean))) {
    throw new RangeError(
      `nn.init.truncNormal_: needs std > 0 and a <= b, received ${describe({ mean, std, a, b })}.`,
    );
  }
  const fromNormal = (into: Tensor): Tensor =>
    into.normal_(mean, std, { generator }).lt(a).logicalOr_(into.gt(b));
  const logPeak = -0.5 * ((Math.max(a, Math.min(mean, b)) - mean) / std) ** 2;
  const fromUniform = (into: Tensor): Tensor => {
    const logDensity = into
      .uniform_(a, b, { generator })
      .sub(mean)
      .div_(std)
      .pow_(2)
      .mul_(-0.5)
      .sub_(logPeak);
    return torch.emptyLike(into).uniform_(0, 1, { generator }).log_().gt(logDensity);
  };
  return fill('truncNormal_', tensor, () => {
    const bounds = torch.tensor([(a - mean) / std, (b - mean) / std], { dtype: 'float64' });
    const mass = Number(torch.special.ndtr(bounds).diff().item());
    rejectionSample(tensor, mass > 0.3 ? fromNormal : fromUniform);
  });
}

/** Fills with `val`. */
export function constant_<T extends Tensor>(tensor: T, ...args: Arguments<{ val: number }, ['val']>): T {
  const { val } = bindArguments<{ val: number }>('nn.init.constant_', args, { val: required });
  return fill('constant_', tensor, () => tensor.fill_(val));
}

/** Fills with ones. */
export function ones_<T extends Tensor>(tensor: T): T {
  return fill('ones_', tensor, () => tensor.fill_(1));
}

/** Fills with zeros. */
export function zeros_<T extends Tensor>(tensor: T): T {
  return fill('zeros_', tensor, () => tensor.zero_());
}

/** Makes a matrix the identity, as far as its shape allows. */
export function eye_<T extends Tensor>(tensor: T): T {
  checkTensor('eye_', tensor, 2, 2);
  return fill('eye_', tensor, () => tensor.zero_().diagonal().fill_(1));
}

/** Makes a convolution's weight pass as many channels as it can through unchanged. */
export function dirac_<T extends Tensor>(tensor: T, ...args: Arguments<{ groups?: number }, ['groups']>): T {
  const { groups } = bindArguments('nn.init.dirac_', args, { groups: 1 });
  checkTensor('dirac_', tensor, 3, 5);
  const [outputs, , ...kernel] = tensor.shape;
  if (outputs % groups !== 0)
    throw new RangeError(`nn.init.dirac_: ${groups} groups do not divide ${outputs} channels.`);
  return fill('dirac_', tensor, () => {
    const centre = kernel.reduce<Tensor>((view, size) => view.select(2, size >> 1), tensor.zero_());
    for (const group of centre.chunk(groups)) group.diagonal().fill_(1);
  });
}

function xavierStd(name: string, tensor: Tensor, gain: number): number {
  checkTensor(name, tensor, 2);
  const { fanIn, fanOut } = fans(tensor);
  return gain * Math.sqrt(2 / (fanIn + fanOut));
}

/** Glorot's uniform: a standard deviation of gain · √(2 / (fanIn + fanOut)). */
export function xavierUniform_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<{ gain?: number }, ['gain']>
): T {
  const { gain, generator } = bind('xavierUniform_', args, { gain: 1 });
  const bound = Math.sqrt(3) * xavierStd('xavierUniform_', tensor, gain);
  return uniform_(tensor, -bound, bound, { generator });
}

/** Glorot's normal: a standard deviation of gain · √(2 / (fanIn + fanOut)). */
export function xavierNormal_<T extends Tensor>(tensor: T, ...args: Drawing<{ gain?: number }, ['gain']>): T {
  const { gain, generator } = bind('xavierNormal_', args, { gain: 1 });
  return normal_(tensor, 0, xavierStd('xavierNormal_', tensor, gain), { generator });
}

function kaiming(name: string, tensor: Tensor, args: readonly unknown[]) {
  const { a, mode, nonlinearity, generator } = bind<Kaiming>(name, args, {
    a: 0,
    mode: 'fan_in',
    nonlinearity: 'leaky_relu',
  });
  checkTensor(name, tensor, 2);
  const { fanIn, fanOut } = fans(tensor);
  const fan =
    checkChoice(`nn.init.${name}`, 'mode', mode, ['fan_in', 'fan_out']) === 'fan_in' ? fanIn : fanOut;
  return { std: calculateGain(nonlinearity, a) / Math.sqrt(Math.max(fan, 1)), generator };
}

/** He's uniform: a standard deviation of gain / √fan. `a` is the slope of a following leaky ReLU. */
export function kaimingUniform_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<Kaiming, ['a', 'mode', 'nonlinearity']>
): T {
  const { std, generator } = kaiming('kaimingUniform_', tensor, args);
  return uniform_(tensor, -Math.sqrt(3) * std, Math.sqrt(3) * std, { generator });
}

/** He's normal: a standard deviation of gain / √fan. `a` is the slope of a following leaky ReLU. */
export function kaimingNormal_<T extends Tensor>(
  tensor: T,
  ...args: Drawing<Kaiming, ['a', 'mode', 'nonlinearity']>
): T {
  const { std, generator } = kaiming('kaimingNormal_', tensor, args);
  return normal_(tensor, 0, std, { generator });
}

/** A random matrix with orthonormal rows or columns, times `gain`. Dimensions after the first count as one. */
export function orthogonal_<T extends Tensor>(tensor: T, ...args: Drawing<{ gain?: number }, ['gain']>): T {
  const { gain, generator } = bind('orthogonal_', args, { gain: 1 });
  checkTensor('orthogonal_', tensor, 2);
  if (tensor.numel() === 0) return tensor;
  return fill('orthogonal_', tensor, () => {
    const rows = tensor.size(0);
    const columns = tensor.numel() / rows;
    const tall = (matrix: Tensor): Tensor => (rows < columns ? matrix.t() : matrix);
    const [q, r] = torch.linalg.qr(tall(tensor.newEmpty([rows, columns]).normal_(0, 1, { generator })));
    // QR fixes the signs of R's diagonal, which would bias Q unless they are folded back in.
    tensor.copy_(tall(q.mul_(r.diagonal().sign())).reshape(tensor.shape)).mul_(gain);
  });
}

/** Draws a matrix from N(0, std²), then zeroes the fraction `sparsity` of each column. */
export function sparse_<T extends Tensor>(tensor: T, ...args: Drawing<Sparse, ['sparsity', 'std']>): T {
  const { sparsity, std, generator } = bind<Sparse>('sparse_', args, { sparsity: required, std: 0.01 });
  checkTensor('sparse_', tensor, 2, 2);
  const rows = tensor.size(0);
  return fill('sparse_', tensor, () => {
    for (const column of tensor.normal_(0, std, { generator }).unbind(1)) {
      const chosen = torch.randperm(rows).narrow(0, 0, Math.ceil(sparsity * rows));
      column.indexFill_(0, chosen.to(tensor.device), 0);
    }
  });
}
