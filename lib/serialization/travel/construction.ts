// How a user's object was constructed: as its class states it, or else as the class's text shows it.
import { isDeepStrictEqual } from 'node:util';
import { describe, isArray, isPlainObject } from '../../common/values';
import { Generator, withGenerator } from '../../tensor';
import { builtInName } from '../built-ins';
import { readClass, type ClassSource, type ParameterSource } from './class-source';
import type { Callable } from './sources';

/**
 * An object that tells {@link serialize} how to call its constructor, which then runs in the receiver before the
 * fields are filled in. A class needs this only if it has `#private` members or its constructor makes closures.
 *
 * @example
 * constructorArguments() {
 *   return [this.#path];
 * }
 */
export interface Reconstructible {
  /** The arguments with which the constructor makes an object like this one. They must be able to travel. */
  constructorArguments(): readonly unknown[];
}

/** The arguments that make an object again. */
export interface Construction {
  args: readonly unknown[];
  /** Where they come from: `constructorArguments`, `hparams`, or the fields that keep the parameters. */
  origin: 'stated' | 'hparams' | 'fields';
  /** Whether they were inferred from the constructor's text, and not promised by the class. */
  isInferred: boolean;
  /** A field that stands for an argument only if the class has not yet counted with it, which nothing shows. */
  counter?: string;
}

/** `cls` and its ancestors, up to the first that is Fulmen's. */
export function userClasses(cls: unknown): Callable[] {
  if (typeof cls !== 'function' || !cls.prototype || builtInName(cls)) return [];
  return [cls, ...userClasses(Object.getPrototypeOf(cls))];
}

/** Whether instances of `cls` have `#private` members of a user's, which only a constructor can give them. */
export function hasPrivateMembers(cls: unknown): boolean {
  return userClasses(cls).some((each) => readClass(each).hasPrivateMembers);
}

/** The constructor that takes the arguments of `new cls()`. A base that is no class, such as `Map`, is given none. */
function signatureOf(cls: Callable): { owner?: Callable; signature: ClassSource['signature'] } {
  const isClass = (each: Callable): boolean => Function.prototype.toString.call(each).startsWith('class');
  const owner = userClasses(cls).find(
    (each) => (each === cls || isClass(each)) && readClass(each).signature !== 'inherited',
  );
  return { owner, signature: owner ? readClass(owner).signature : 'inherited' };
}

/** How `value` was constructed, where that can be told. */
export function constructionOf(value: object, cls: Callable): Construction | undefined {
  const { owner, signature } = signatureOf(cls);
  const { constructorArguments, hparams: held } = value as Partial<Reconstructible> & { hparams?: unknown };
  // What a base class states does not fit the constructor of a subclass.
  const inherited: unknown =
    owner && Reflect.get(Object.getPrototypeOf(owner.prototype) ?? {}, 'constructorArguments');
  if (typeof constructorArguments === 'function' && constructorArguments !== inherited) {
    const args: unknown = constructorArguments.call(value);
    if (isArray(args)) return { args, origin: 'stated', isInferred: false };
    throw new TypeError(`${cls.name}.constructorArguments must return an array, received ${describe(args)}.`);
  }

  const hparams = isPlainObject(held) ? held : undefined;
  const whole: Construction | undefined = hparams && {
    args: [hparams],
    origin: 'hparams',
    isInferred: false,
  };
  if (signature === 'unknown') return whole;
  if (signature === 'inherited') return whole ?? { args: [], origin: 'fields', isInferred: false };

  const { parameters, isPositional, takesHparams, mayFillHparams } = signature;
  const keyOf = ({ key, name }: ParameterSource): string | undefined =>
    [key, name].find((each) => each !== undefined && Object.hasOwn(hparams ?? {}, each));
  // `constructor(size) { super({ size }); }` takes its hyperparameters one by one.
  const isSpread = isPositional && parameters.length > 0 && parameters.every(keyOf);
  if (whole && takesHparams && !isSpread) return whole;
  if (!parameters.every((parameter) => parameter.field ?? keyOf(parameter)))
    return whole && mayFillHparams ? { ...whole, isInferred: true } : undefined;
  const args = signature.argumentsFrom((parameter) =>
    parameter.field && !isSpread ? Reflect.get(value, parameter.field) : hparams![keyOf(parameter)!],
  );
  if (isSpread) return { args, origin: 'hparams', isInferred: true };
  const counter = parameters.find(({ isCounter }) => isCounter)?.field;
  return { args, origin: 'fields', isInferred: true, counter };
}

/** Whether `value` looks as if it was constructed with `args`. */
export function hasArguments(value: object, cls: Callable, args: readonly unknown[]): boolean {
  return isDeepStrictEqual(constructionOf(value, cls)?.args, [...args]);
}

/** Runs a constructor whose random weights are about to be replaced, apart from the process's random stream. */
export function construct(cls: Callable, args: readonly unknown[]): object {
  return withGenerator(new Generator(), () => Reflect.construct(cls as new () => object, args) as object);
}
