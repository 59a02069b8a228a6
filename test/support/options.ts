// Builds Fulmen's counterpart of an object that a reference script describes by class name and Python options.
import { camelCase } from '#lib/common/names';

/** `options` under Fulmen's names. */
export function camelOptions(options: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(options).map(([key, value]) => [camelCase(key), value as unknown]),
  );
}

/** An instance of the class `name` of `namespace`. */
export function construct<T>(namespace: object, name: string, ...args: unknown[]): T {
  return new (Reflect.get(namespace, name) as new (...args: unknown[]) => T)(...args);
}
