// Python's calling convention for hand-written functions: positional arguments, then named ones in a last
// plain object. Generated operators follow the same convention in `tensor/dispatch/signature.ts`.
import { suggest } from './names';
import { describe, isPlainObject } from './values';

/** Throws unless `options` is a plain object with no key outside `known`. `call` opens the message. */
export function checkOptions(call: string, options: unknown, known: readonly string[]): void {
  if (!isPlainObject(options)) {
    throw new TypeError(`${call}: expected an object of options, received ${describe(options)}.`);
  }
  for (const key of Object.keys(options)) {
    if (!known.includes(key)) throw new TypeError(`${call}: unknown option '${key}'. ${suggest(key, known)}`);
  }
}

/** Throws unless the argument `name` is a function. */
export function checkFunction(call: string, name: string, value: unknown): void {
  if (typeof value === 'function') return;
  throw new TypeError(`${call}: '${name}' must be a function, received ${describe(value)}.`);
}

/** Returns `value` if it is a boolean, and throws otherwise. */
export function checkFlag(call: string, name: string, value: unknown): boolean {
  if (typeof value === 'boolean') return value;
  throw new TypeError(`${call}: ${name} must be true or false, received ${describe(value)}.`);
}

/** Returns `value` if it is one of `choices`, and throws with the nearest otherwise. */
export function checkChoice<const T extends string>(
  call: string,
  name: string,
  value: unknown,
  choices: readonly T[],
): T {
  if (choices.includes(value as T)) return value as T;
  const advice = typeof value === 'string' ? suggest(value, choices) : `Choose from: ${choices.join(', ')}.`;
  throw new TypeError(`${call}: ${describe(value)} is not a valid ${name}. ${advice}`);
}

/**
 * Throws if one of Python's parameters that does nothing here was given anything but its default, or `null`.
 * They are kept so that the parameters after them have Python's positions.
 */
export function checkPlaceholders(call: string, given: object, defaults: object): void {
  for (const [name, only] of Object.entries(defaults)) {
    const value: unknown = Reflect.get(given, name);
    if (value == null || value === only) continue;
    throw new TypeError(
      `${call}: '${name}' is not available, and received ${describe(value)}. Leave it out, or pass ${describe(only)}.`,
    );
  }
}

/** Returns the option `signal`, if one was given. */
export function checkSignal(call: string, signal: unknown): AbortSignal | undefined {
  if (signal == null) return undefined;
  if (typeof (signal as AbortSignal).throwIfAborted === 'function') return signal as AbortSignal;
  throw new TypeError(`${call}: signal must be an AbortSignal, received ${describe(signal)}.`);
}

type Named<Options> = object extends Options ? [options?: Options] : [options: Options];

/**
 * Every way to pass the parameters `Options`: the first few of `Order` by position, the rest by name.
 * Keys of `Options` that `Order` leaves out can only be named, as can those of `More`.
 */
export type Arguments<Options, Order extends readonly PropertyKey[], More = unknown> =
  | Named<Options & More>
  | (Order extends readonly [infer First extends keyof Options, ...infer Rest extends PropertyKey[]]
      ? [Options[First], ...Arguments<Omit<Options, First>, Rest, More>]
      : never);

/** Stands in {@link bindArguments}' defaults for a parameter that has none. */
export const required = Symbol('required') as never;

/**
 * Resolves a call's arguments to one value per parameter. `defaults` lists all parameters in positional
 * order; `undefined` selects a default, and `null` is a value, as Python's `None`.
 *
 * @example
 * interface DropoutOptions { p?: number; training?: boolean }
 * function dropout(input: Tensor, ...args: Arguments<DropoutOptions, ['p', 'training']>): Tensor {
 *   const { p, training } = bindArguments<DropoutOptions>('F.dropout', args, { p: 0.5, training: true });
 */
export function bindArguments<Options extends object>(
  call: string,
  args: readonly unknown[],
  defaults: Required<Options>,
): Required<Options> {
  const names = Object.keys(defaults);
  const bound: Record<string, unknown> = { ...defaults };
  const last = args.at(-1);
  const named = isPlainObject(last) ? last : undefined;
  const count = named ? args.length - 1 : args.length;

  for (let i = 0; i < count; i++) {
    if (args[i] === undefined) continue;
    if (i >= names.length) throw new TypeError(`${call}: too many arguments, from ${describe(args[i])} on.`);
    bound[names[i]] = args[i];
  }
  if (named) {
    checkOptions(call, named, names);
    for (const [name, value] of Object.entries(named)) {
      if (value === undefined) continue;
      const position = names.indexOf(name);
      if (position < count && args[position] !== undefined) {
        throw new TypeError(`${call}: '${name}' was given both by position and by name.`);
      }
      bound[name] = value;
    }
  }
  for (const name of names) {
    if (bound[name] === required) throw new TypeError(`${call}: the argument '${name}' is missing.`);
  }
  return bound as Required<Options>;
}

/** The arguments of what is a context manager in Python: its own, and the function to run inside it. */
export type ContextArguments<Options, Order extends readonly PropertyKey[], Body> =
  [body: Body, options?: Options] | [...Arguments<Options, Order>, body: Body];

/** {@link bindArguments} for {@link ContextArguments}. */
export function bindContext<Options extends object, Body>(
  call: string,
  args: readonly unknown[],
  defaults: Required<Options>,
): Required<Options> & { body: Body } {
  const place = args.findIndex((arg) => typeof arg === 'function');
  if (place < 0) throw new TypeError(`${call}: expected a function to run, received ${describe(args)}.`);
  return { ...bindArguments(call, args.toSpliced(place, 1), defaults), body: args[place] as Body };
}

/** The arguments that were given, by name. `order` lists the parameters; `null` counts as not given. */
export function nameArguments<Options extends object>(
  call: string,
  args: readonly unknown[],
  order: readonly (keyof Options)[],
): Options {
  const bound = bindArguments(call, args, Object.fromEntries(order.map((name) => [name, undefined])));
  return Object.fromEntries(Object.entries<unknown>(bound).filter(([, value]) => value != null)) as Options;
}
