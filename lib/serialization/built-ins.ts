// Fulmen's own classes and functions, by name, so that `serialize` can send them to another thread or
// process. Each layer registers what it defines, in its `index.ts` or in a file that loads lazily.
import { loadDeferred } from '../common/lazy';

/** A class, abstract or not, whose instances are `T`. */
export type Class<T = object> = abstract new (...args: never) => T;

/**
 * How the instances of a class, and of all its subclasses, differ from the default: a bare instance that
 * is given the original's own enumerable fields, with no constructor run.
 */
export interface TravelRules<T, State = unknown> {
  /** Fields that are not sent, such as a module's `trainer`. They keep whatever `blank` put there. */
  staysBehind?: readonly string[];
  /**
   * Makes the bare instance of `cls`, the class itself or a subclass. A class with `#private` or hidden
   * fields needs it: `(cls) => Reflect.construct(Module, [], cls)` runs only the base's constructor.
   */
  blank?(cls: Class<T>): T;
  /** Why instances never travel and what to do instead, to follow "it is". */
  refusal?: string;
  /** How many hooks the instance has. They cannot be sent, so a user's constructor must register them all. */
  countHooks?(value: T): number;
  /** State that lies outside the enumerable fields. It may hold anything that travels. */
  getState?(value: T): State;
  /** Receives what `getState` gave, once the fields are in place. */
  setState?(value: T, state: State): void;
}

const byName = new Map<string, object>();
const names = new Map<unknown, string>();
const rulesByPrototype = new Map<unknown, TravelRules<object>>();

/**
 * Registers every class and function among `members` as `<namespace>.<key>`; other members are skipped,
 * so a whole module can be passed. Helper classes that a built-in keeps in its fields belong here too.
 *
 * @example
 * registerBuiltIns('nn', { Linear, Sequential });
 * registerBuiltIns('nn', convolutions); // import * as convolutions from './convolution'
 */
export function registerBuiltIns(namespace: string, members: object): void {
  for (const [key, member] of Object.entries(members) as [string, unknown][]) {
    if (typeof member !== 'function' || names.has(member)) continue;
    const name = `${namespace}.${key}`;
    if (byName.has(name)) throw new Error(`registerBuiltIns: two different built-ins are named '${name}'.`);
    byName.set(name, member);
    names.set(member, name);
  }
}

/** Sets the rules of `cls`. A subclass follows those of all its ancestors, and the nearest `blank`. */
export function defineTravel<T extends object, State>(
  cls: { prototype: T },
  rules: TravelRules<T, State>,
): void {
  rulesByPrototype.set(cls.prototype, rules);
}

/** The name under which a class or function is registered, if it is. */
export function builtInName(member: unknown): string | undefined {
  return names.get(member);
}

/** The class or function registered as `name`, if there is one. */
export function builtInNamed(name: string): object | undefined {
  if (!byName.has(name)) loadDeferred();
  return byName.get(name);
}

/** The rules for objects that inherit from `prototype`, the base class's first. */
export function travelRules(prototype: unknown): TravelRules<object>[] {
  if (prototype === null) return [];
  const inherited = travelRules(Object.getPrototypeOf(prototype));
  const own = rulesByPrototype.get(prototype);
  return own ? [...inherited, own] : inherited;
}
