// Checks that libtorch leaves out. Without them, these operators read past the end of a tensor.
import { describe } from '../../common/values';
import type { Tensor } from '../tensor';

/** Receives a call's arguments in the schema's order, already of the right types. Says what is wrong, if anything. */
export type Precondition = (values: readonly unknown[]) => string | undefined;

function misshapen(name: string, tensor: Tensor | undefined, shape: number[]): string | undefined {
  if (tensor?.shape.join() === shape.join()) return undefined;
  return `${name} must have shape ${describe(shape)}, received ${describe(tensor)}.`;
}

const batchNormUpdateStats: Precondition = (values) => {
  const [input, mean, variance] = values as [Tensor, Tensor?, Tensor?];
  const shape = [input.size(1)];
  return (
    (mean && misshapen('runningMean', mean, shape)) ??
    (variance && misshapen('runningVar', variance, shape)) ??
    undefined
  );
};

/** With a projection, the state's two sizes differ and libtorch takes a path that checks for itself. */
const lstm: Precondition = (values) => {
  const [input, state, weights, hasBiases, layers, , , bidirectional, batchFirst] = values as [
    Tensor,
    Tensor[],
    Tensor[],
    boolean,
    number,
    unknown,
    unknown,
    boolean,
    boolean,
  ];
  if (state.length !== 2 || state[0].size(-1) !== state[1].size(-1)) return undefined;
  const hidden = state[0].size(-1);
  const directions = bidirectional ? 2 : 1;
  const stateShape = [Number(layers) * directions, input.size(batchFirst ? 0 : 1), hidden];
  let problem = misshapen('hx[0]', state[0], stateShape) ?? misshapen('hx[1]', state[1], stateShape);

  let index = 0;
  for (let cell = 0; cell < stateShape[0] && !problem; cell++) {
    const features = cell < directions ? input.size(-1) : hidden * directions;
    for (const columns of hasBiases ? [[features], [hidden], [], []] : [[features], [hidden]]) {
      problem ??= misshapen(`params[${index}]`, weights[index++], [4 * hidden, ...columns]);
    }
  }
  return problem;
};

/** By operator and overload, as in `lstm.input`. The unnamed overload has nothing after the dot. */
export const preconditions: ReadonlyMap<string, Precondition> = new Map([
  ['batch_norm_update_stats.', batchNormUpdateStats],
  ['lstm.input', lstm],
]);
