// Explains why a call fits none of an operator's overloads.
import { suggest } from '../../common/names';
import { describe } from '../../common/values';
import { dtypes, memoryFormats } from '../dtype';
import { formatParameters, isOut, nameOf } from './schema';
import type { Call, Signature } from './signature';

const choices: Partial<Record<string, readonly string[]>> = {
  ScalarType: dtypes,
  MemoryFormat: memoryFormats,
  Device: ['cpu', 'cuda', 'cuda:0', 'meta'],
};

/** The arguments of `call`, with tensors as their dtypes and shapes. */
export function describeArguments({ receiver, positional, named }: Call): string {
  const values = [...(receiver ? [receiver] : []), ...positional.slice(0, 16), ...(named ? [named] : [])];
  return `(${values.map((value) => describe(value)).join(', ')})`;
}

/** A sentence on a misspelt dtype, device or memory format, if the call has one. */
function misspelling(signatures: readonly Signature[], call: Call): string | undefined {
  for (const signature of signatures) {
    for (const [index, value] of (signature.arrange(call) ?? []).entries()) {
      const parameter = signature.parameters[index];
      const known = choices[parameter.type];
      if (known && typeof value === 'string' && !signature.accepts(index, value)) {
        return `${describe(value)} is not a valid ${nameOf(parameter)}. ${suggest(value, known)}`;
      }
    }
  }
  return undefined;
}

/** The message for a `call` that none of `signatures` takes. */
export function explainMismatch(label: string, signatures: readonly Signature[], call: Call): string {
  const names = [...new Set(signatures.flatMap((signature) => signature.names))];
  const unknown = Object.keys(call.named ?? {}).find((name) => !names.includes(name));
  if (unknown !== undefined) return `${label}: unknown option '${unknown}'. ${suggest(unknown, names)}`;

  const misspelt = misspelling(signatures, call);
  if (misspelt) return `${label}: ${misspelt}`;

  const forms = signatures
    .filter(({ parameters }) => parameters.some(isOut) === (call.named?.out !== undefined))
    .map(({ overload }) => `\n  (${formatParameters(overload, call.receiver !== undefined)})`);
  return `${label}: received ${describeArguments({ ...call, receiver: undefined })}, but expected one of:${forms.join('')}`;
}
