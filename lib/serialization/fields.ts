// Names and sets the fields of nested values.
import { describe } from '../common/values';

const MAX_STEPS_SHOWN = 12;

/** `root.layers[0]['odd name']`, from the keys that lead there. */
export function formatPath(root: string, keys: readonly unknown[]): string {
  const steps = keys
    .slice(0, MAX_STEPS_SHOWN)
    .map((key) =>
      typeof key === 'string' && /^[a-z_$][\w$]{0,59}$/i.test(key) ? `.${key}` : `[${describe(key)}]`,
    );
  return `${root}${steps.join('')}${keys.length > MAX_STEPS_SHOWN ? '…' : ''}`;
}

/** Gives `target` the own field `key`, also where assigning would run a setter, as `__proto__` would. */
export function defineField(target: object, key: string, value: unknown): void {
  Object.defineProperty(target, key, { value, writable: true, enumerable: true, configurable: true });
}
