// Activations, by the names that a `config.json` gives them.
import { checkChoice } from '../../common/arguments';
import * as nn from '../../nn';
import type { Tensor } from '../../tensor';

/** `x · sigmoid(1.702 x)`, the estimate of GELU that CLIP's descendants use. */
export class QuickGELU extends nn.Module {
  override forward(input: Tensor): Tensor {
    return input.mul(input.mul(1.702).sigmoid());
  }
}

const gelu = (): nn.Layer => new nn.GELU();
const geluByTanh = (): nn.Layer => new nn.GELU({ approximate: 'tanh' });

const ACTIVATIONS: Record<string, () => nn.Layer> = {
  gelu,
  gelu_python: gelu,
  gelu_new: geluByTanh,
  gelu_fast: geluByTanh,
  gelu_accurate: geluByTanh,
  gelu_pytorch_tanh: geluByTanh,
  quick_gelu: () => new QuickGELU(),
  hardswish: () => new nn.Hardswish(),
  leaky_relu: () => new nn.LeakyReLU(),
  linear: () => new nn.Identity(),
  mish: () => new nn.Mish(),
  relu: () => new nn.ReLU(),
  relu6: () => new nn.ReLU6(),
  sigmoid: () => new nn.Sigmoid(),
  silu: () => new nn.SiLU(),
  swish: () => new nn.SiLU(),
  tanh: () => new nn.Tanh(),
};

/** A new layer for the activation that a `config.json` calls `name`. */
export function getActivation(name: string): nn.Layer {
  return ACTIVATIONS[checkChoice('getActivation', 'activation', name, Object.keys(ACTIVATIONS))]();
}
