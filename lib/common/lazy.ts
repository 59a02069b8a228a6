// Exports whose files are loaded when they are first used, so that `import 'fulmen'` does not pay for them.

const pending = new Set<() => object>();

/** Stands for the exports of a file, which `load` is asked for when one of them is first read. */
function standIn(load: () => object): object {
  const exports = Object.defineProperty({}, '__esModule', { value: true });
  const fill = (): object => {
    if (!pending.has(fill)) return exports;
    Object.defineProperties(exports, Object.getOwnPropertyDescriptors(load()));
    pending.delete(fill);
    return exports;
  };
  pending.add(fill);
  return new Proxy(exports, {
    // The code that the compiler emits for `export * as` reads this mark and nothing else.
    get: (_, key): unknown => key === '__esModule' || Reflect.get(fill(), key),
    has: (_, key) => Reflect.has(fill(), key),
    ownKeys: () => Reflect.ownKeys(fill()),
    getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(fill(), key),
  });
}

/**
 * Makes the `export { … } from` and `export * as` statements below this call lazy. They stay ordinary exports for
 * the type checker and for bundlers, and they load at once where `require` is not Node's, as under jest.
 * A deferred file registers its own built-ins. Node reads each top-level name of a package that an ES module
 * imports, so only namespaces and their members stay unloaded there.
 *
 * @example
 * deferExports(module);
 * export { Muon } from './muon';
 */
export function deferExports(importer: NodeJS.Module): void {
  const load = importer.require?.bind(importer) as (id: string) => object;
  Reflect.set(importer, 'require', (id: string) => standIn(() => load(id)));
}

/** Loads every file that has been deferred, and those that they defer. */
export function loadDeferred(): void {
  for (const fill of pending) fill();
}
