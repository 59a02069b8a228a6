// All the parameters of a model as one vector, and back.
import { describe } from '../../common/values';
import { cat, noGrad, scope, Tensor } from '../../tensor';
import { listTensors, type Tensors } from './clip-grad';

/** The elements of `parameters`, end to end. Gradients flow back through it. */
export function parametersToVector(parameters: Tensors): Tensor {
  return scope(() =>
    cat(listTensors('parametersToVector', parameters).map((parameter) => parameter.flatten())),
  );
}

/** Copies the stretches of `vec` into `parameters`, which undoes {@link parametersToVector}. */
export function vectorToParameters(vec: Tensor, parameters: Tensors): void {
  const targets = listTensors('vectorToParameters', parameters);
  const sizes = targets.map((target) => target.numel());
  const total = sizes.reduce((sum, size) => sum + size, 0);
  if (!(vec instanceof Tensor) || vec.dim() !== 1 || vec.numel() !== total) {
    throw new RangeError(
      `vectorToParameters: expected a vector of ${total} elements, received ${describe(vec)}.`,
    );
  }
  noGrad(() =>
    scope(() =>
      vec.splitWithSizes(sizes).forEach((part, i) => targets[i].copy_(part.view(targets[i].shape))),
    ),
  );
}
