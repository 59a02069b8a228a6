// Which objects a Fabric's `setup` methods have returned, and what each stands for.
const originals = new WeakMap<object, object>();

/** Records that `wrapper` stands for `original`. */
export function markWrapped<T extends object>(wrapper: T, original: object): T {
  originals.set(wrapper, original);
  return wrapper;
}

/** Whether `value` is a module, an optimizer or a loader that a Fabric has returned. */
export function isWrapped(value: unknown): boolean {
  return originals.has(value as object);
}

/** The object that `value` stands for, or else `value` itself. */
export function unwrap<T>(value: T): T {
  return (originals.get(value as object) as T | undefined) ?? value;
}
