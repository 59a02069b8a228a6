// An overload's schema as a JavaScript caller sees it. The dispatcher and the type generator both read it.
import { camelCase } from '../../common/names';
import type { NativeOverload, SchemaEntry } from '../native';

/** Operators that take a number wherever their schema has a tensor, as they do in Python. */
export const takesNumbersAsTensors =
  /^(add|sub|subtract|mul|multiply|div|divide|true_divide|floor_divide|copy)_?$/;

/** The name by which a caller passes `parameter`. */
export function nameOf(parameter: SchemaEntry): string {
  return parameter.name === 'self' ? 'input' : camelCase(parameter.name);
}

/** NumPy's names for parameters, which PyTorch accepts too. */
export const numpyNames: Partial<Record<string, string>> = { dim: 'axis', keepdim: 'keepdims' };

/** Whether `parameter` is a destination, which callers pass as `out`. */
export function isOut(parameter: SchemaEntry): boolean {
  return parameter.keywordOnly && parameter.written;
}

/** Whether the overload makes a tensor to order, and so also takes `requiresGrad`. */
export function isFactory({ parameters }: NativeOverload): boolean {
  return (
    parameters.some(({ name }) => name === 'pin_memory') && parameters.some(({ name }) => name === 'dtype')
  );
}

/** The parameters that can be passed by position. A method's receiver is not among them. */
export function positionalOf({ parameters }: NativeOverload, asMethod: boolean): SchemaEntry[] {
  return parameters.filter(({ name, keywordOnly }) => !keywordOnly && !(asMethod && name === 'self'));
}

/** Whether a lone list of integers may be spread, as in `x.view(2, 3)`. */
export function isSpreadable(positional: readonly SchemaEntry[]): boolean {
  return positional.length === 1 && positional[0].type === 'int[]';
}

/** Sorts overloads so that where several fit a call, the first is the one that Python would choose. */
export function byPreference(a: NativeOverload, b: NativeOverload): number {
  const count = (test: (parameter: SchemaEntry) => boolean): number =>
    a.parameters.filter(test).length - b.parameters.filter(test).length;
  return (
    count(isOut) ||
    count(({ type }) => type === 'str') ||
    count(({ type }) => type.endsWith('[]')) ||
    count(({ type }) => type === 'Scalar') ||
    count(() => true) ||
    (a.overload < b.overload ? -1 : 1)
  );
}

/** The parameters, for messages and documentation: `input: Tensor, dim?: int[], { dtype? }`. */
export function formatParameters(overload: NativeOverload, asMethod: boolean): string {
  const format = (parameter: SchemaEntry): string => {
    const type = parameter.type.replace('ScalarType', 'DType') + (parameter.optional ? ' | null' : '');
    return `${nameOf(parameter)}${parameter.default === undefined ? '' : '?'}: ${type}`;
  };
  const named = overload.parameters.filter(({ keywordOnly }) => keywordOnly).map(format);
  const parts = positionalOf(overload, asMethod).map(format);
  return (named.length > 0 ? [...parts, `{ ${named.join(', ')} }`] : parts).join(', ');
}
