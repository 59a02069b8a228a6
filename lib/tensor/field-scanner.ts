// Finds the tensors that user code has stored in fields, at a cost that does not grow with what is stored.
import { types } from 'node:util';
import { isArray } from '../common/values';
import { contentsOf } from './nested';
import { Tensor } from './tensor';

/** A container with more entries than this is looked at only where it grew. */
const SMALL = 256;

/** How many containers deep a tensor may lie below a root. */
const DEPTH = 5;

/** Which objects a {@link FieldScanner} treats specially. */
export interface FieldScannerOptions {
  /** Objects that count as roots wherever they are found, such as submodules. */
  follow?(value: object): boolean;
  /** Objects that are never entered, such as the Trainer. */
  ignore?(value: object): boolean;
}

/** What a long container looked like at the last scan. */
interface Mark {
  size: number;
  last?: unknown;
}

/** Scans the same objects again and again, remembering how far it has read their long containers. */
export class FieldScanner {
  readonly #marks = new WeakMap<object, Mark>();

  constructor(private readonly options: FieldScannerOptions = {}) {}

  /** Calls `visit` for the tensors below `roots`, apart from those seen before in a long container. */
  scan(roots: Iterable<object>, visit: (tensor: Tensor) => void): void {
    const reached = new Map<object, number>();
    const enter = (value: unknown, depth: number): void => {
      if (typeof value !== 'object' || value === null) return;
      if (value instanceof Tensor) return visit(value);
      const isRoot = depth > DEPTH || this.options.follow?.(value);
      const left = isRoot ? DEPTH + 1 : depth;
      if (left <= (reached.get(value) ?? 0) || this.options.ignore?.(value)) return;
      reached.set(value, left);
      if (isRoot && !isArray(value)) enterFields(value);
      else for (const item of isRoot ? contentsOf(value) : this.#unread(value)) enter(item, left - 1);
    };
    // Every layer comes here at every step, so it makes no list.
    const enterFields = (root: object): void => {
      for (const field in root) enter(root[field as keyof object], DEPTH);
    };
    for (const root of roots) enter(root, DEPTH + 1);
  }

  #unread(container: object): Iterable<unknown> {
    if (isArray(container)) return container.length <= SMALL ? container : this.#tailOf(container);
    const mark = this.#marks.get(container);
    if (types.isMap(container) || types.isSet(container)) {
      const { size } = container;
      if (mark || size > SMALL) this.#marks.set(container, { size });
      if (size <= SMALL) return contentsOf(container);
      if (size === mark?.size) return [];
      return [...container.values()].slice(mark && mark.size < size ? mark.size : 0);
    }
    // Listing a large object's keys costs as much as reading it, so it is read only once.
    if (mark) return [];
    const fields: unknown[] = ArrayBuffer.isView(container) ? [] : Object.values(container);
    if (fields.length > SMALL) this.#marks.set(container, { size: fields.length });
    return fields;
  }

  /** From the item that was last before: that covers a window that slides and an array that was refilled. */
  #tailOf(array: readonly unknown[]): readonly unknown[] {
    const mark = this.#marks.get(array);
    this.#marks.set(array, { size: array.length, last: array.at(-1) });
    if (!mark) return array;
    let start = Math.min(mark.size, array.length) - 1;
    while (start > 0 && !Object.is(array[start], mark.last)) start--;
    return array.slice(start);
  }
}
