// The TypeScript signatures of an operator's overloads.
import { camelCase } from '../../lib/common/names';
import {
  byPreference,
  formatParameters,
  isFactory,
  isOut,
  isSpreadable,
  nameOf,
  positionalOf,
  takesNumbersAsTensors,
} from '../../lib/tensor/dispatch/schema';
import type { NativeOverload, SchemaEntry } from '../../lib/tensor/native';

const parameterTypes: Partial<Record<string, string>> = {
  Tensor: 'Tensor',
  'Tensor?': '(Tensor | null)',
  Scalar: 'Scalar',
  int: 'number',
  float: 'number',
  bool: 'boolean',
  str: 'string',
  ScalarType: 'DType',
  Layout: 'Layout',
  MemoryFormat: 'MemoryFormat',
  Device: 'Device',
  Generator: 'Generator',
};

const resultTypes: Partial<Record<string, string>> = {
  Tensor: 'Tensor',
  'Tensor[]': 'Tensor[]',
  Scalar: 'number',
  int: 'number',
  float: 'number',
  bool: 'boolean',
  ScalarType: 'DType',
};

/** Words that can name a property but not a variable. */
export const reserved = new Set(['var', 'default', 'function', 'in', 'new']);

function typeOf(
  { type, size, optional, written }: SchemaEntry,
  numbersAsTensors: boolean,
): string | undefined {
  let text = parameterTypes[type.replace(/\[]$/, '')];
  if (text === undefined) return undefined;
  if (type.endsWith('[]')) text = `${type === 'int[]' && size > 0 ? 'number | ' : ''}readonly ${text}[]`;
  if (type === 'Tensor' && numbersAsTensors && !written) text += ' | Scalar';
  return optional ? `${text} | null` : text;
}

function resultOf({ results }: NativeOverload, asMethod: boolean): string {
  if (results.length === 0) return 'void';
  if (results.length === 1 && results[0].written && asMethod) return 'this';
  const types = results.map(({ type }) => resultTypes[type] ?? 'unknown');
  if (types.length === 1) return types[0];
  const fields = results.map(({ name }, i) => `${camelCase(name)}: ${types[i]}`);
  return `[${types.join(', ')}]${results[0].name ? ` & { ${fields.join('; ')} }` : ''}`;
}

/** The `out` option of `overload`, if one of `siblings` is the same but for its destinations. */
function outOption(overload: NativeOverload, siblings: NativeOverload[]): string[] {
  const key = (entry: NativeOverload): string =>
    positionalOf(entry, false)
      .map(({ type }) => type)
      .join();
  const outs = siblings
    .find((sibling) => sibling.parameters.some(isOut) && key(sibling) === key(overload))
    ?.parameters.filter(isOut);
  if (!outs) return [];
  const types = outs.map((out) => typeOf(out, false));
  return [`out?: ${types.length === 1 ? types[0] : `readonly [${types.join(', ')}]`}`];
}

/** The parameter lists that reach `overload`. There are none if it takes something that JavaScript lacks. */
function parameterLists(
  name: string,
  overload: NativeOverload,
  siblings: NativeOverload[],
  asMethod: boolean,
): string[] {
  const type = (parameter: SchemaEntry): string | undefined =>
    typeOf(parameter, takesNumbersAsTensors.test(name));
  if (!overload.parameters.every(type)) return [];
  const field = (parameter: SchemaEntry): string =>
    `${nameOf(parameter)}${parameter.default === undefined ? '' : '?'}: ${type(parameter)}`;

  const positional = positionalOf(overload, asMethod);
  const named = overload.parameters.filter(({ keywordOnly }) => keywordOnly).map(field);
  if (isFactory(overload)) named.push('requiresGrad?: boolean');
  if (!asMethod) named.push(...outOption(overload, siblings));

  // Leading tensors are plain parameters: nobody names them, and editors show them better.
  const count = positional.findIndex(
    (parameter) => !parameter.type.startsWith('Tensor') || parameter.default !== undefined,
  );
  const leading = count < 0 ? positional : positional.slice(0, count);
  const rest = positional.slice(leading.length);
  const parts = leading.map(field);
  const options = `{ ${[...rest.map(field), ...named].join('; ')} }`;
  if (rest.length > 0)
    parts.push(
      `...args: Arguments<${options}, [${rest.map((parameter) => `'${nameOf(parameter)}'`).join(', ')}]>`,
    );
  else if (named.length > 0)
    parts.push(`options${named.every((text) => text.includes('?:')) ? '?' : ''}: ${options}`);

  const lists = [parts.join(', ')];
  if (isSpreadable(positional)) {
    if (named.every((text) => text.includes('?:')))
      lists.push(`...${nameOf(positional[0])}: [number, ...number[]]`);
    if (named.length > 0) lists.push(`...args: [number, ...number[], { ${named.join('; ')} }]`);
  }
  return lists;
}

/** One documented signature a line, each starting with `key`. */
export function signatures(
  name: string,
  key: string,
  overloads: NativeOverload[],
  asMethod: boolean,
): string[] {
  return overloads
    .filter(({ parameters }) => !parameters.some(isOut))
    .sort(byPreference)
    .flatMap((overload) => {
      const doc = `/** ATen's \`${name}${overload.overload && `.${overload.overload}`}(${formatParameters(overload, asMethod)})\` */`;
      const result = resultOf(overload, asMethod);
      return parameterLists(name, overload, overloads, asMethod).flatMap((list) => [
        `  ${doc}`,
        `  ${key}(${list}): ${result};`,
      ]);
    });
}
