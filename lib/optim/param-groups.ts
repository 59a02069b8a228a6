// Parameter groups: what a user may pass as one, and the checks that turn it into a `ParamGroup`.
import { distance } from 'fastest-levenshtein';
import { suggest } from '../common/names';
import { describe, isArray, isPlainObject } from '../common/values';
import { Tensor } from '../tensor';

/** Tensors to optimize, bare or as the `[name, tensor]` pairs of `namedParameters()`. */
export type Params = Iterable<Tensor> | Iterable<readonly [string, Tensor]>;

/** A group as it is written: its tensors, the options that differ from the optimizer's, and labels such as `name`. */
export type ParamGroupInput<Options extends object = object> = Partial<Options> & {
  params: Params | Tensor;
  [label: string]: unknown;
};

/** An optimizer's first argument: tensors, or groups of them. */
export type OptimizerParams<Options extends object = object> = Params | Iterable<ParamGroupInput<Options>>;

/** Tensors that share options. Every step reads the group afresh, so any field may be assigned. */
export type ParamGroup<Options extends object = object> = Required<Options> & {
  params: Tensor[];
  lr: number;
  /** The names that came with `params`, if any did. */
  paramNames?: string[];
  /** The rate before any scheduler changed it. */
  initialLr?: number;
  [label: string]: unknown;
};

/** The items of `params`, which must be a collection with an order. */
export function listParams(call: string, params: unknown): unknown[] {
  if (typeof params !== 'object' || !params || params instanceof Tensor || !(Symbol.iterator in params)) {
    throw new TypeError(
      `${call}: expected an array of tensors or of parameter groups, such as model.parameters(), ` +
        `received ${describe(params)}.`,
    );
  }
  return [...(params as Iterable<unknown>)];
}

/** A group may carry labels of the user's own, but one that nearly spells an option is a mistake. */
function checkLabel(call: string, label: string, options: readonly string[]): void {
  if (options.includes(label)) return;
  const letters = label.replaceAll('_', '').toLowerCase();
  const meant = options.find((name) => distance(letters, name.toLowerCase()) <= (name.length > 4 ? 1 : 0));
  if (meant) {
    throw new TypeError(
      `${call}: unknown option '${label}' in a parameter group. ${suggest(label, options)}`,
    );
  }
}

/** A copy of `options` that shares no array, such as `betas`, with other groups and optimizers. */
function ownArrays(options: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(options).map(([key, value]) => [key, isArray(value) ? [...value] : value]),
  );
}

/** Completes `input` with `defaults`, and checks that its tensors are leaves that no other group has. */
export function makeGroup(
  call: string,
  input: unknown,
  defaults: object,
  others: readonly ParamGroup[],
): Record<string, unknown> {
  if (!isPlainObject(input) || input.params === undefined) {
    throw new TypeError(`${call}: expected a parameter group { params, … }, received ${describe(input)}.`);
  }
  const group: Record<string, unknown> = ownArrays(defaults);
  for (const [key, value] of Object.entries(input)) {
    checkLabel(call, key, Object.keys(defaults));
    if (value !== undefined) group[key] = value;
  }

  const taken = new Set(others.flatMap(({ params }) => params));
  const params = new Set<Tensor>();
  const names: string[] = [];
  for (const item of input.params instanceof Tensor ? [input.params] : listParams(call, input.params)) {
    const [name, param] = isArray(item) && typeof item[0] === 'string' ? item : [undefined, item];
    if (!(param instanceof Tensor)) {
      throw new TypeError(`${call}: only tensors can be optimized, received ${describe(item)}.`);
    }
    if (!param.isLeaf) {
      throw new TypeError(
        `${call}: ${describe(param)} is the result of an operation, so it never gets a gradient. ` +
          'Optimize the tensor it came from, or t.detach().requiresGrad_().',
      );
    }
    if (taken.has(param)) {
      throw new TypeError(`${call}: ${describe(param)} is in two parameter groups. Leave it in one.`);
    }
    // Tied weights arrive twice when the parameters of two modules are joined; they take one step.
    if (params.has(param)) continue;
    params.add(param.keep());
    if (typeof name === 'string') names.push(name);
  }
  if (names.length > 0 && names.length < params.size) {
    throw new TypeError(
      `${call}: only ${names.length} of ${params.size} tensors have names. Name all or none.`,
    );
  }
  return { ...group, params: [...params], ...(names.length > 0 && { paramNames: names }) };
}
