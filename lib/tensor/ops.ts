// `torch.ops`: every operator of libtorch's dispatcher, under the name that its schema has.
import { camelCase } from '../common/names';
import { operator } from './dispatch/operator';
import { native } from './native';
import { guard } from './dispatch/unchecked';
import type { Tensor } from './tensor';

export { unchecked } from './dispatch/unchecked';

/** An overload, called with the arguments of its schema. Name the result's type when it is not one tensor. */
export type OpOverload = <Result = Tensor>(...args: unknown[]) => Result;

/** An operator: call it to have an overload chosen, or pick one. The unnamed overload is `default`. */
export type OpOverloadPacket = OpOverload & { readonly [overload: string]: OpOverload };

function packet(name: string): OpOverloadPacket {
  const label = `torch.ops.aten.${name}`;
  const chooser = guard(name, operator<OpOverloadPacket>(name, { label }));
  for (const { overload } of native.overloads(name)) {
    const key = overload || 'default';
    const value = guard(
      name,
      operator<OpOverload>(name, { label: `${label}.${key}`, overload, numbersAsTensors: true }),
    );
    for (const spelling of new Set([key, camelCase(key)]))
      Object.defineProperty(chooser, spelling, { value, enumerable: true });
  }
  return chooser;
}

let schemaNames: Map<string, string> | undefined;

/** The schema's name for an operator spelt either as there or in camelCase. */
function resolve(name: string | symbol): string | undefined {
  schemaNames ??= new Map(
    native.operatorNames().flatMap((known) => [
      [camelCase(known), known],
      [known, known],
    ]),
  );
  return typeof name === 'string' ? schemaNames.get(name) : undefined;
}

/** The ATen operators. One that does not exist is `undefined`. */
export const aten = new Proxy(Object.create(null) as Record<string | symbol, OpOverloadPacket>, {
  get(made, name): OpOverloadPacket | undefined {
    if (name in made) return made[name];
    const known = resolve(name);
    return known === undefined ? undefined : (made[name] = packet(known));
  },
  has: (_, name) => resolve(name) !== undefined,
}) as { readonly [name: string]: OpOverloadPacket };
