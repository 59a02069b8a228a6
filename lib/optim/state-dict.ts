// The translation between a live optimizer and PyTorch's state dict, in which parameters are numbered
// through the groups in order and options have their Python names.
import { snakeCase } from '../common/names';
import { sameShape } from '../common/shapes';
import { describe, isArray, isPlainObject } from '../common/values';
import { emptyLike, mapTensors, Tensor } from '../tensor';
import type { ParamGroup } from './param-groups';
import type { OptimizerState, ParamState } from './state';

/** An optimizer's state as PyTorch lays it out. */
export interface OptimizerStateDict {
  state: Record<number, ParamState>;
  param_groups: { params: number[]; [option: string]: unknown }[];
}

/** What schedulers and named parameters add to a group, beside the optimizer's own options. */
const ADDED_KEYS = ['paramNames', 'initialLr', 'maxLr', 'minLr', 'maxMomentum', 'baseMomentum', 'swaLr'];

/** State of the built-in optimizers that has one value for each element of its parameter. */
const ELEMENTWISE_KEYS = [
  'momentum_buffer',
  'exp_avg',
  'exp_avg_sq',
  'max_exp_avg_sq',
  'square_avg',
  'grad_avg',
  'acc_delta',
  'sum',
  'exp_inf',
];

/** State of the built-in optimizers that is one number, whatever its parameter is. */
export const COUNTER_KEYS = ['step', 'mu_product'];

/** Pairs of a name in memory and its Python name. Labels of the user's own are not among them. */
function pythonNames(defaults: object): [string, string][] {
  return [...Object.keys(defaults), ...ADDED_KEYS].map((key) => [key, snakeCase(key)]);
}

function renamed(group: object, names: Map<string, string>): Record<string, unknown> {
  const entries = Object.entries(group).filter(([key]) => key !== 'params');
  return Object.fromEntries(
    entries.map(([key, value]) => [names.get(key) ?? key, isArray(value) ? [...value] : value]),
  );
}

/** The state dict of `groups` and `state`. Its tensors are new handles that share the state's memory. */
export function pack(
  groups: readonly ParamGroup[],
  state: OptimizerState,
  defaults: object,
): OptimizerStateDict {
  const names = new Map(pythonNames(defaults));
  const packed: OptimizerStateDict = { state: {}, param_groups: [] };
  let count = 0;
  for (const group of groups) {
    const params = group.params.map((param) => {
      const entry = state.has(param) ? { ...state.get(param) } : {};
      if (Object.keys(entry).length > 0) packed.state[count] = mapTensors(entry, (tensor) => tensor.detach());
      return count++;
    });
    packed.param_groups.push({ ...renamed(group, names), params });
  }
  return packed;
}

/** A copy of saved state on `param`'s device, in its dtype and, where the shapes agree, its memory layout. */
function adapt(call: string, index: unknown, saved: unknown, param: Tensor): ParamState {
  if (!isPlainObject(saved)) {
    throw new TypeError(
      `${call}: the state of parameter ${describe(index)} is ${describe(saved)}, not an object.`,
    );
  }
  const fits = (tensor: Tensor): boolean => sameShape(tensor.shape, param.shape);
  const copy = (tensor: Tensor): Tensor => {
    if (!tensor.isFloatingPoint() && !tensor.isComplex()) return tensor.to(param.device).clone();
    if (fits(tensor) && tensor.isComplex() === param.isComplex()) return emptyLike(param).copy_(tensor);
    return (param.isFloatingPoint() ? tensor.to(param) : tensor.to(param.device)).clone();
  };
  const entries = Object.entries(saved).map(([key, value]): [string, unknown] => {
    if (ELEMENTWISE_KEYS.includes(key) && value instanceof Tensor && !fits(value)) {
      throw new RangeError(
        `${call}: '${key}' of parameter ${describe(index)} has shape [${value.shape.join(', ')}], and the ` +
          `parameter [${param.shape.join(', ')}]. Load the state that was saved for this model.`,
      );
    }
    // A counter keeps its dtype: in bfloat16 it would stop at 256.
    return [
      key,
      COUNTER_KEYS.includes(key) && value instanceof Tensor ? value.clone() : mapTensors(value, copy),
    ];
  });
  return Object.fromEntries(entries);
}

/** Checks `saved` against `groups`, and returns each group's options and copies of the state. */
export function unpack(
  call: string,
  saved: unknown,
  groups: readonly ParamGroup[],
  defaults: object,
): { options: Record<string, unknown>[]; state: Map<Tensor, ParamState> } {
  if (!isPlainObject(saved) || !isPlainObject(saved.state) || !isArray(saved.param_groups)) {
    throw new TypeError(
      `${call}: expected { state, param_groups } from stateDict(), received ${describe(saved)}.`,
    );
  }
  const { state: entries, param_groups: savedGroups } = saved;
  const numbers = savedGroups.map((group) =>
    isPlainObject(group) && isArray(group.params) ? group.params : [],
  );
  const savedSizes = numbers.map(({ length }) => length).join(', ');
  const sizes = groups.map(({ params }) => params.length).join(', ');
  if (savedSizes !== sizes) {
    throw new RangeError(
      `${call}: the saved groups hold [${savedSizes}] parameters, and this optimizer's [${sizes}]. ` +
        'Build it with the same groups as the one that was saved.',
    );
  }

  const names = new Map(pythonNames(defaults).map(([name, python]) => [python, name]));
  const state = new Map<Tensor, ParamState>();
  groups.forEach(({ params }, g) =>
    params.forEach((param, p) => {
      const entry = entries[String(numbers[g][p])];
      if (entry !== undefined) state.set(param, adapt(call, numbers[g][p], entry, param));
    }),
  );
  return { options: savedGroups.map((group) => renamed(group as object, names)), state };
}
