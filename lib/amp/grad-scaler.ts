// Dynamic loss scaling, which keeps small float16 gradients from rounding to zero. The scale lives on the
// device of the loss, and a fused optimizer decides there whether to step, so the host need not wait.
import { bindArguments, checkChoice, type Arguments } from '../common/arguments';
import { checkRange, checkWhole } from '../common/ranges';
import { describe, isPlainObject } from '../common/values';
import type { Optimizer } from '../optim';
import { stepUnless } from '../optim/overflow';
import { defineTravel, registerBuiltIns } from '../serialization';
import { full, gradientOf, kernels, mapTensors, noGrad, ops, scope, Tensor, zerosLike } from '../tensor';

/** The options of {@link GradScaler}. */
export interface GradScalerOptions {
  /** The kind of device. The scale follows the loss wherever it is, so either value works with both. */
  device?: 'cpu' | 'cuda';
  /** The scale to start with. */
  initScale?: number;
  /** What the scale is multiplied by after `growthInterval` steps without an overflow. */
  growthFactor?: number;
  /** What the scale is multiplied by after an overflow. */
  backoffFactor?: number;
  growthInterval?: number;
  /** With `false`, nothing is scaled and `step` only steps the optimizer. */
  enabled?: boolean;
}

/** A scaler's state under PyTorch's keys. That of a disabled scaler is empty. */
export interface GradScalerStateDict {
  scale?: number;
  growth_factor?: number;
  backoff_factor?: number;
  growth_interval?: number;
  _growth_tracker?: number;
}

/** An optimizer whose gradients were unscaled in this iteration: whether they overflowed, and whether it has stepped. */
interface Unscaled {
  foundInf: Tensor;
  stepped: boolean;
}

type Order = ['device', 'initScale', 'growthFactor', 'backoffFactor', 'growthInterval', 'enabled'];

const MAX_INT32 = 2 ** 31 - 1;
const MAX_FLOAT32 = 3.4028234663852886e38;

/** Checks a whole state, and returns a copy. */
function checked(call: string, state: GradScalerStateDict): Required<GradScalerStateDict> {
  const { growth_factor: growth, backoff_factor: backoff } = state;
  if (growth === 1 || backoff === 1) {
    throw new RangeError(
      `${call}: growthFactor must be above 1 and backoffFactor below, received ${growth} and ${backoff}.`,
    );
  }
  return {
    scale: checkRange(call, 'the scale', state.scale, 0, MAX_FLOAT32),
    growth_factor: checkRange(call, 'growthFactor', growth, 1),
    backoff_factor: checkRange(call, 'backoffFactor', backoff, 0, 1),
    growth_interval: checkWhole(call, 'growthInterval', state.growth_interval, 1, MAX_INT32),
    _growth_tracker: checkWhole(call, '_growth_tracker', state._growth_tracker, 0, MAX_INT32),
  };
}

/**
 * Scales the loss up before backward and the gradients down after it, skips steps whose gradients overflow,
 * and finds the largest scale at which they rarely do.
 *
 * @example
 * scaler.scale(loss).backward();
 * scaler.step(optimizer);
 * scaler.update();
 */
export class GradScaler {
  /**
   * Called once for each optimizer and step with a float32 scalar that is 1 if this process found an overflow
   * and otherwise 0. A distributed run replaces it in place with the maximum over the ranks, so that all skip together.
   */
  reduceOverflow: ((foundInf: Tensor) => void) | null = null;
  private readonly enabled: boolean;
  /** The settings, and the scale and the count of good steps while they are not on a device. */
  #state: Required<GradScalerStateDict>;
  #live: { scale: Tensor; tracker: Tensor } | null = null;
  readonly #unscaled = new Map<Optimizer, Unscaled>();

  constructor(...args: Arguments<GradScalerOptions, Order>) {
    const options = bindArguments<GradScalerOptions>('GradScaler', args, {
      device: 'cuda',
      initScale: 2 ** 16,
      growthFactor: 2,
      backoffFactor: 0.5,
      growthInterval: 2000,
      enabled: true,
    });
    checkChoice('GradScaler', 'device', options.device, ['cpu', 'cuda']);
    this.enabled = options.enabled;
    this.#state = checked('GradScaler', {
      scale: options.initScale,
      growth_factor: options.growthFactor,
      backoff_factor: options.backoffFactor,
      growth_interval: options.growthInterval,
      _growth_tracker: 0,
    });
  }

  /** `outputs` times the scale. */
  scale<Outputs extends Tensor | readonly Tensor[]>(outputs: Outputs): Outputs {
    if (!this.enabled) return outputs;
    if (![outputs].flat(Infinity as 1).every((output) => output instanceof Tensor)) {
      throw new TypeError(
        `GradScaler.scale: expected a tensor or an array of them, received ${describe(outputs)}.`,
      );
    }
    return mapTensors(outputs, (output) =>
      scope(() => output.mul(this.#on(output.device).scale.to(output.device))),
    );
  }

  /** Divides the gradients of `optimizer` by the scale, so that they can be clipped. `step` does so otherwise. */
  unscale_(optimizer: Optimizer): void {
    if (!this.enabled) return;
    if (this.#unscaled.has(optimizer)) {
      throw new Error(
        "GradScaler.unscale_: this optimizer's gradients are already unscaled. Call update() first.",
      );
    }
    this.#unscaled.set(optimizer, {
      foundInf: noGrad(() => scope(() => this.#unscale(optimizer))).keep(),
      stepped: false,
    });
  }

  /** Whether the gradients of `optimizer` held an infinity or a NaN. It unscales them if need be, and waits for the device. */
  overflowed(optimizer: Optimizer): boolean {
    return this.enabled && Boolean(this.#unscaleOnce(optimizer).foundInf.item());
  }

  /** Steps `optimizer` with unscaled gradients, unless they overflowed. */
  step(optimizer: Optimizer, ...closure: []): void {
    if (closure.length > 0) {
      throw new TypeError(
        'GradScaler.step: a closure is not supported. Run it first, then call step(optimizer).',
      );
    }
    if (!this.enabled) return optimizer.step();
    const unscaled = this.#unscaleOnce(optimizer);
    if (unscaled.stepped)
      throw new Error('GradScaler.step: this optimizer has already stepped. Call update() first.');
    stepUnless(unscaled.foundInf, optimizer);
    unscaled.stepped = true;
  }

  /** Ends an iteration: lowers the scale after an overflow, raises it after many good steps, or sets `newScale`. */
  update(newScale?: number | Tensor): void {
    if (!this.enabled) return;
    const flags = [...this.#unscaled.values()].map(({ foundInf }) => foundInf);
    if (newScale !== undefined) {
      this.#change('update', { scale: newScale instanceof Tensor ? newScale.item() : newScale });
    } else if (flags.length === 0) {
      throw new Error(
        'GradScaler.update: no gradients were checked since the last update. Call step(optimizer) first.',
      );
    } else {
      const { scale, tracker } = this.#on(flags[0].device);
      const { growth_factor, backoff_factor, growth_interval } = this.#state;
      const foundInf = flags.reduce((total, flag) => total.add_(flag));
      kernels._ampUpdateScale_(scale, tracker, foundInf, growth_factor, backoff_factor, growth_interval);
    }
    for (const flag of flags) flag.dispose();
    this.#unscaled.clear();
  }

  /** Whether the scaler does anything. */
  isEnabled(): boolean {
    return this.enabled;
  }

  /** The present scale, or 1 when disabled. It waits for the device. */
  getScale(): number {
    return this.enabled ? (this.#live?.scale.item() ?? this.#state.scale) : 1;
  }

  /** See {@link GradScalerOptions.growthFactor}. */
  getGrowthFactor(): number {
    return this.#state.growth_factor;
  }

  /** See {@link GradScalerOptions.growthFactor}. */
  setGrowthFactor(factor: number): void {
    this.#change('setGrowthFactor', { growth_factor: factor });
  }

  /** See {@link GradScalerOptions.backoffFactor}. */
  getBackoffFactor(): number {
    return this.#state.backoff_factor;
  }

  /** See {@link GradScalerOptions.backoffFactor}. */
  setBackoffFactor(factor: number): void {
    this.#change('setBackoffFactor', { backoff_factor: factor });
  }

  /** The number of good steps after which the scale grows. */
  getGrowthInterval(): number {
    return this.#state.growth_interval;
  }

  /** Sets the number of good steps after which the scale grows. */
  setGrowthInterval(interval: number): void {
    this.#change('setGrowthInterval', { growth_interval: interval });
  }

  /** The scale, the settings and the count of good steps. */
  stateDict(): GradScalerStateDict {
    if (!this.enabled) return {};
    const tracker = this.#live?.tracker.item() ?? this.#state._growth_tracker;
    return { ...this.#state, scale: this.getScale(), _growth_tracker: tracker };
  }

  /** Restores what {@link GradScaler.stateDict} gave. A disabled scaler ignores it. */
  loadStateDict(stateDict: GradScalerStateDict): void {
    if (!this.enabled) return;
    if (!isPlainObject(stateDict) || stateDict.scale === undefined) {
      throw new TypeError(
        `GradScaler.loadStateDict: expected the state of an enabled scaler, received ${describe(stateDict)}.`,
      );
    }
    this.#change('loadStateDict', stateDict);
  }

  #unscaleOnce(optimizer: Optimizer): Unscaled {
    if (!this.#unscaled.has(optimizer)) this.unscale_(optimizer);
    return this.#unscaled.get(optimizer)!;
  }

  #change(method: string, changes: GradScalerStateDict): void {
    this.#state = checked(`GradScaler.${method}`, { ...this.#state, ...this.stateDict(), ...changes });
    this.#live?.scale.dispose();
    this.#live?.tracker.dispose();
    this.#live = null;
  }

  /** The scale and the count of good steps as tensors, which are made on `device` when first needed. */
  #on(device: Tensor['device']): { scale: Tensor; tracker: Tensor } {
    return (this.#live ??= {
      scale: full([], this.#state.scale, { dtype: 'float32', device }).keep(),
      tracker: full([], this.#state._growth_tracker, { dtype: 'int32', device }).keep(),
    });
  }

  #unscale(optimizer: Optimizer): Tensor {
    const params = optimizer.paramGroups.flatMap((group) => group.params);
    const kinds = new Map<string, Tensor[]>();
    for (const param of params) {
      const grad = gradientOf(param);
      if (!grad) continue;
      if (grad.dtype === 'float16') {
        throw new TypeError(
          'GradScaler.unscale_: float16 gradients would underflow. Keep the parameters in float32, and use autocast.',
        );
      }
      const kind = `${grad.device} ${grad.dtype}`;
      const values = grad.isSparse ? ops.aten._values(grad) : grad;
      if (!kinds.get(kind)?.push(values)) kinds.set(kind, [values]);
    }
    // A rank that skipped its batch has scaled nothing, and must still take part in the decision.
    const { scale } = this.#on(params[0]?.device ?? 'cpu');
    const inverse = scale.double().reciprocal().float();
    const foundInf = zerosLike(scale);
    for (const grads of kinds.values()) {
      const found = foundInf.to(grads[0].device);
      kernels._ampForeachNonFiniteCheckAndUnscale_(grads, found, inverse.to(grads[0].device));
      if (found.device !== foundInf.device) foundInf.copy_(found);
    }
    this.reduceOverflow?.(foundInf);
    return foundInf;
  }
}

registerBuiltIns('amp', { GradScaler });
defineTravel<GradScaler, GradScalerStateDict>(GradScaler, {
  staysBehind: ['reduceOverflow'],
  blank: (cls) => Reflect.construct(GradScaler, [], cls) as GradScaler,
  getState: (scaler) => scaler.stateDict(),
  setState: (scaler, state) => scaler.loadStateDict(state),
});
