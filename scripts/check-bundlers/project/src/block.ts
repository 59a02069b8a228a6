// A layer in a file of its own, which the model's file shares with whatever imports it.
import { nn, type Tensor } from 'fulmen';

class Block extends nn.Module {
  static source = import.meta.url;
  readonly #gain: number;
  linear = new nn.Linear(1, 1);

  constructor(gain: number) {
    super();
    this.#gain = gain;
  }

  constructorArguments() {
    return [this.#gain];
  }

  override forward(x: Tensor): Tensor {
    return this.linear.forward(x).mul(this.#gain);
  }
}

export { Block as Layer };
