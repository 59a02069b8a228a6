// The repeated layers of a model.
import { checkWhole } from '../../common/ranges';
import { ModuleList, type Module } from '../../nn';
import { chain } from '../../nn/intermediates';
import { checkpoint, isGradEnabled, type Tensor } from '../../tensor';

const MAX_LAYERS = 4096;

/** `count` layers, each from `make`. */
export function repeat<Layer>(count: number, make: (index: number) => Layer): Layer[] {
  const length = checkWhole('LayerStack', 'the number of layers', count, 1, MAX_LAYERS);
  return Array.from({ length }, (_, index) => make(index));
}

/** Layers that each take the hidden states of the one before, and one context. */
export class LayerStack<Layer extends Module = Module> extends ModuleList<Layer> {
  /** Whether a layer in training runs again in the backward pass, in place of keeping its activations. */
  gradientCheckpointing = false;

  constructor(count: number, make: (index: number) => Layer) {
    super(repeat(count, make));
  }

  /** The last layer's output. The input and each layer's output are added to `hiddenStates`. */
  override forward(hidden: Tensor, context: object, hiddenStates?: Tensor[]): Tensor {
    const recomputes = this.gradientCheckpointing && this.training && isGradEnabled();
    if (!recomputes && !hiddenStates) return chain([...this], hidden, context) as Tensor;
    hiddenStates?.push(hidden);
    for (const layer of this) {
      const run = (...args: [Tensor, object]): Tensor => layer.forward(...args) as Tensor;
      hidden = recomputes ? checkpoint(run, hidden, context) : run(hidden, context);
      hiddenStates?.push(hidden);
    }
    return hidden;
  }
}
