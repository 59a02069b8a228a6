// Works out from a user's object, and the text of its class, how its constructor was called.
import { isPlainObject } from '../../common/values';
import { Generator, withGenerator } from '../../tensor';
import { builtInName } from '../built-ins';
import type { Callable } from './sources';

/** The arguments that make an object again. */
export interface Construction {
  args: unknown[];
  /** Whether they are its `hparams`, which by contract are its constructor's argument. */
  fromHparams: boolean;
}

/** `#name` as written, and as TypeScript, Babel, swc and esbuild compile it for older targets. */
const PRIVATE_MEMBER = /\.#[\p{L}_$]|class_?private|__private[A-Z]/iu;
const CONSTRUCTOR = /(?<![.\w$])constructor\s*\((.*?)\)\s*\{/s;

/** `cls` and its ancestors, up to the first that is Fulmen's. */
export function userClasses(cls: unknown): Callable[] {
  if (typeof cls !== 'function' || !cls.prototype || builtInName(cls)) return [];
  return [cls, ...userClasses(Object.getPrototypeOf(cls))];
}

const codeOf = (cls: Callable): string => Function.prototype.toString.call(cls);

/** Whether instances of `cls` have `#private` members of a user's, which only a constructor can give them. */
export function hasPrivateMembers(cls: unknown): boolean {
  return userClasses(cls).some((each) => PRIVATE_MEMBER.test(codeOf(each)));
}

/**
 * How `value` was constructed, where that can be told: from its `hparams`, or from the fields in which its
 * constructor keeps each parameter under the parameter's own name.
 */
export function constructionOf(value: object, cls: Callable): Construction | undefined {
  const code =
    userClasses(cls)
      .map(codeOf)
      .find((text) => CONSTRUCTOR.test(text)) ?? '';
  const list = (CONSTRUCTOR.exec(code)?.[1] ?? '').trim();
  const destructured = /^\{([^{}]*)\}(\s*=\s*\{\s*\})?$/.exec(list)?.[1];
  const names = (destructured ?? list)
    .split(',')
    .flatMap((parameter) => parameter.split('=')[0].trim() || []);
  const { hparams } = value as { hparams?: unknown };

  if (isPlainObject(hparams)) {
    // `constructor(size) { super({ size }); }` takes its hyperparameters one by one.
    const spread = !destructured && names.length > 0 && names.every((name) => Object.hasOwn(hparams, name));
    if (spread) return { args: names.map((name) => hparams[name]), fromHparams: true };
    const forwarded = names.length === 0 || list.startsWith('...') || !/\bsuper\(\s*\)/.test(code);
    if (forwarded && (destructured || names.length <= 1)) return { args: [hparams], fromHparams: true };
  }
  const isKept = (name: string): boolean =>
    /^\w+$/.test(name) && new RegExp(`this\\.${name}\\s*=\\s*${name}\\s*[;,}\\n]`).test(code);
  if (!names.every(isKept)) return undefined;
  const kept = names.map((name): [string, unknown] => [name, Reflect.get(value, name)]);
  return {
    args: destructured ? [Object.fromEntries(kept)] : kept.map(([, field]) => field),
    fromHparams: false,
  };
}

/** Runs a constructor whose random weights are about to be replaced, apart from the process's random stream. */
export function construct(cls: Callable, args: readonly unknown[]): object {
  return withGenerator(new Generator(), () => Reflect.construct(cls as new () => object, args) as object);
}
