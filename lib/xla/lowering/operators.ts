// Finds the rule for a node, and takes a `_foreach` operator apart into one operation for each tensor.
import type { Argument, NodeArgument, ProgramNode } from './program';
import type { Rule } from './rule';
import { RULES } from './rules';
import type { NumberSource } from './signature';

/** An argument under the name that its rule knows it by. */
export interface Binding extends Pick<NodeArgument, 'name' | 'given' | 'isDefault'> {
  source: Extract<NumberSource, { call: number }>;
}

/** One application of a rule. */
export interface Operation {
  bindings: Binding[];
  results: readonly (number | null)[];
}

const FOREACH = '_foreach_';

/** The rules for `_foreach` operators that no operator of the same name has. */
const FOREACH_RULES: Record<string, string> = { norm: 'linalg_vector_norm' };

/** What a rule calls the arguments that a `_foreach` operator names otherwise. By default `scalar` is `other`. */
const FOREACH_NAMES: Record<string, Record<string, string>> = {
  addcdiv: { scalars: 'value' },
  addcmul: { scalars: 'value' },
  clamp_max: { scalar: 'max', scalars: 'max', other: 'max' },
  clamp_min: { scalar: 'min', scalars: 'min', other: 'min' },
  lerp: { tensors1: 'end', weights: 'weight' },
};

/** The name of the rule for the operator `op`, such as `add` for `aten::_foreach_add_`, if there is one. */
export function ruleNameOf(op: string): string | undefined {
  const name = op.replace(/^aten::/, '');
  const plain = name
    .replace(FOREACH, '')
    .replace(/(?<!_)_$/, '')
    .replace(/^__i(.+__)$/, '__$1');
  return [name, (name.startsWith(FOREACH) && FOREACH_RULES[plain]) || plain].find((key) => RULES.has(key));
}

/** Whether the operator `op`, such as `aten::add_`, can be lowered. Its rule may still refuse an argument. */
export function hasRule(op: string): boolean {
  return ruleNameOf(op) !== undefined;
}

export function ruleOf(op: string): Rule<never> | undefined {
  return RULES.get(ruleNameOf(op) ?? '');
}

/** The value that `given` is, if it is a tensor. */
export function valueOf(given: Argument): number | undefined {
  return given !== null && typeof given === 'object' && 'value' in given ? given.value : undefined;
}

/** The applications of its rule that a node needs: one, or for a `_foreach` operator one for each tensor. */
export function operationsOf({ op, arguments: args, results, call }: ProgramNode): Operation[] {
  const bindings = args.map((argument, position) => ({ ...argument, source: { call, position } }));
  if (!op.startsWith(`aten::${FOREACH}`)) return [{ bindings, results }];

  const names: Record<string, string> = {
    scalar: 'other',
    scalars: 'other',
    ...FOREACH_NAMES[ruleNameOf(op)!],
  };
  const tensors = bindings.map(({ given }) => given).find((given) => Array.isArray(given))!;
  return tensors.map((tensor, item) => ({
    bindings: bindings.map(({ name, given, isDefault, source }) => ({
      // No rule reads a tensor that holds the scalars of all the items, so that is refused.
      name: name === 'scalars' && !Array.isArray(given) ? name : (names[name] ?? name),
      isDefault,
      ...(Array.isArray(given) ? { given: given[item], source: { ...source, item } } : { given, source }),
    })),
    results: [op.endsWith('_') ? valueOf(tensor)! : results[item]],
  }));
}
