// Activations, by the names that a `config.json` gives them.
import { checkChoice } from '../../common/arguments';
import * as nn from '../../nn';
import { scope, type Tensor } from '../../tensor';

/** `x · sigmoid(1.702 x)`, the estimate of GELU that CLIP's descendants use. */
export class QuickGELU extends nn.Module {
  override forward(input: Tensor): Tensor {
    return input.mul(input.mul(1.702).sigmoid());
  }
}

/**
 * The estimate of GELU by tanh, one operator at a time as `transformers` has it. The fused kernel rounds differently,
 * which moves GPT-2's logits by 3e-4.
 */
export class NewGELU extends nn.Module {
  override forward(input: Tensor): Tensor {
    return scope(() => {
      const curve = input
        .pow(3)
        .mul_(0.044715)
        .add_(input)
        .mul_(Math.sqrt(2 / Math.PI))
        .tanh_();
      return input.mul(0.5).mul(curve.add(1));
    });
  }
}

const gelu = (): nn.Layer => new nn.GELU();
const geluByTanh = (): nn.Layer => new nn.GELU({ approximate: 'tanh' });

const ACTIVATIONS: Record<string, () => nn.Layer> = {
  gelu,
  gelu_python: gelu,
  gelu_new: () => new NewGELU(),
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
