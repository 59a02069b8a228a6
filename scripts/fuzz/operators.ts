// Calls every overload with well-typed but senseless arguments. What ends the process belongs in
// native/core/preconditions.cpp or, for an internal kernel, in lib/tensor/dispatch/unchecked.ts.
import { torch } from 'fulmen';
import { native, type SchemaEntry } from '#lib/tensor/native';
import type { Subject } from './subject';
import { callText, Values } from './values';

/** These read or write the file that a string names. */
const TOUCH_FILES = ['from_file', 'save'];

function argument(values: Values, { type, size, optional }: SchemaEntry): unknown {
  const { tensor, int, float, scalar, bool, word, dtype } = values;
  const makers: Partial<Record<string, () => unknown>> = {
    Tensor: tensor,
    'Tensor?': () => (bool() ? tensor() : null),
    int,
    float,
    Scalar: scalar,
    bool,
    str: word,
    ScalarType: dtype,
  };
  const item = makers[type.replace(/\[]$/, '')];
  if (!item || (optional && bool())) return null;
  return type.endsWith('[]') ? values.list(item, size && bool() ? size : undefined) : item();
}

/** A subject for each overload but those that write to an `out`. */
export function operators(): Subject[] {
  const names = native.operatorNames().filter((name) => !TOUCH_FILES.includes(name));
  return names.sort().flatMap((operator) =>
    native.overloads(operator).flatMap(({ overload, parameters }): Subject[] => {
      if (parameters.some(({ keywordOnly, written }) => keywordOnly && written)) return [];
      const name = `${operator}.${overload || 'default'}`;
      const positional = parameters.filter(({ keywordOnly }) => !keywordOnly);
      const draw: Subject['draw'] = (pick) => {
        const values = new Values(pick);
        const args = positional.map((entry) => argument(values, entry));
        const call = torch.ops.aten[operator][overload || 'default'];
        return { text: callText(name, args), args, run: () => call(...args) };
      };
      return [{ name, count: 8 * positional.length, draw }];
    }),
  );
}
