// What an optimizer remembers about each parameter between steps.
import { forEachTensor, type Tensor } from '../tensor';

/** One parameter's state, under the keys of PyTorch's state dict (`step`, `exp_avg`). */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- Each optimizer chooses its keys, and reads them without a cast.
export type ParamState = Record<string, any>;

const keepsTensors: ProxyHandler<ParamState> = {
  set(entry, key, value) {
    forEachTensor(value, (tensor) => tensor.keep());
    return Reflect.set(entry, key, value);
  },
};

/**
 * State by parameter. As in Python, `get` starts an empty entry where there is none. A tensor that is
 * assigned to an entry outlives the scope of the step that made it.
 */
export class OptimizerState extends Map<Tensor, ParamState> {
  /** @internal During a gradient scaler's step, a float32 scalar that is 1 if the step must change nothing. */
  declare overflow?: Tensor;

  override get(param: Tensor): ParamState {
    return super.get(param) ?? this.set(param, {}).get(param);
  }

  override set(param: Tensor, entry: ParamState): this {
    return super.set(param, Object.assign(new Proxy({}, keepsTensors), entry));
  }
}
