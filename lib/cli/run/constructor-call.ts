// Calls the constructors that a config names.
import { messageOf } from '../../common/errors';
import type { Section } from '../config/merge';
import { UsageError } from '../exit';
import { isBuiltIn, type Constructor } from './classes';

/** A class with its named arguments, and the setting that they come from. */
export interface ConstructorCall {
  cls: Constructor;
  named: Section;
  where: string;
}

/** Makes the object. `leading` is what its constructor takes ahead of the config's arguments. */
export function build({ cls, named, where }: ConstructorCall, ...leading: unknown[]): object {
  const construct = (): object => new cls(...leading, named);
  return isBuiltIn(cls) ? asUsage(`${where}: `, construct) : construct();
}

/** Reports an error from a built-in class's constructor as a mistake in the config. */
export function asUsage<T>(prefix: string, construct: () => T): T {
  try {
    return construct();
  } catch (error) {
    throw new UsageError(prefix + messageOf(error), { cause: error });
  }
}
