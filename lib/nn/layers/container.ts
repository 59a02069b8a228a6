// What the containers share. Items are ordinary fields, so `list[0]` and `dict.encoder` read and assign them.
// Helper methods start with an underscore to leave names such as `drop` and `position` free for items.
import { describe, isPlainObject } from '../../common/values';
import { fieldsOf } from '../members';
import { Module } from '../module';
import { checkFieldName } from '../names';

/** Named items: an object, a Map, or `[name, item]` pairs. */
export type Entries<T> = Readonly<Record<string, T>> | Iterable<readonly [string, T]>;

/** A list up to this long is read afresh for each lookup, which sees every change to its fields. */
const SHORT_LIST = 64;

/** The names of the items of each longer list, from when they were last listed. */
const knownNames = new WeakMap<object, string[]>();

/** A module whose items keep the order in which they came. */
export abstract class Container<T> extends Module {
  /** JavaScript lists integer keys before all others, so the true order is recorded. */
  protected _order: string[] = [];

  /** Whether a field that holds `value` is an item. */
  protected abstract _holds(value: unknown): value is T;
  /** `value` as an item. Throws if it cannot be one. */
  protected abstract _admit(value: unknown): T;

  /** The number of items. */
  get length(): number {
    return this._names().length;
  }

  protected _names(): string[] {
    return [...this[fieldsOf]()].filter((name) => this._holds(Reflect.get(this, name)));
  }

  protected _item(name: string): T {
    return (this as Record<string, unknown>)[name] as T;
  }

  protected _contents(): T[] {
    const fields = (Object.values(this) as unknown[]).filter((value) => this._holds(value));
    // Each `forward` comes here, and nearly always finds the items in the order of the fields.
    const inOrder =
      this._order.length === fields.length && this._order.every((name, i) => this._item(name) === fields[i]);
    return inOrder ? fields : this._names().map((name) => this._item(name));
  }

  protected _put(name: string, value: unknown): void {
    checkFieldName(this.constructor.name, this, name);
    const item = this._admit(value);
    if (!Object.hasOwn(this, name)) this._order.push(name);
    Reflect.set(this, name, item);
  }

  protected _putAll(entries: Entries<unknown>): void {
    const pairs = isPlainObject(entries) ? Object.entries(entries) : this._toArray(entries);
    for (const [name, value] of pairs) this._put(name, value);
  }

  protected _drop(names: readonly string[]): void {
    for (const name of names) Reflect.deleteProperty(this, name);
    this._order = this._order.filter((name) => Object.hasOwn(this, name));
    knownNames.delete(this);
  }

  protected _toArray<Item>(items: Iterable<Item>): Item[] {
    if (typeof items === 'object' && items !== null && Symbol.iterator in items) return [...items];
    throw new TypeError(`${this.constructor.name}: expected a collection, received ${describe(items)}.`);
  }

  override addModule(name: string, module: Module | null): void {
    const isNew = !Object.hasOwn(this, name);
    super.addModule(name, module);
    if (isNew || !this._order.includes(name)) this._order.push(name);
    knownNames.delete(this);
  }

  override [fieldsOf](): Iterable<string> {
    knownNames.delete(this);
    const fields = new Set(this._order);
    for (const field of Object.keys(this)) fields.add(field);
    return fields;
  }
}

/** A container whose items have positions. */
export abstract class ListContainer<T> extends Container<T> {
  [index: number]: T;

  override get length(): number {
    return this._positions().length;
  }

  /** @internal The names of the items, in constant time while a long list changes only through its methods or at its end. */
  protected _positions(): string[] {
    const known = knownNames.get(this);
    const isItem = (name: string): boolean => this._holds(this._item(name));
    if (known && isItem(known.at(-1)!) && !isItem(String(known.length))) return known;
    const names = this._names();
    if (names.length > SHORT_LIST) knownNames.set(this, names);
    return names;
  }

  /** The item at `index`, counted from the end if negative. Name its class as in `at<nn.Linear>(-1)`. */
  at<Item extends T = T>(index: number): NoInfer<Item> {
    const position = this._position(index);
    const item = this._item(this._positions()[position]);
    // The field may have been deleted since a long list's names were listed.
    return this._holds(item) || !knownNames.delete(this) ? (item as Item) : this.at<Item>(index);
  }

  /** The same as {@link at}. */
  get<Item extends T = T>(index: number): NoInfer<Item> {
    return this.at<Item>(index);
  }

  /** Replaces the item at `index`. */
  set(index: number, item: T): this {
    const position = this._position(index);
    this._put(this._positions()[position], item);
    return this;
  }

  protected _push(items: Iterable<unknown>): this {
    let next = this.length;
    for (const item of this._toArray(items).map((value) => this._admit(value))) {
      while (next in this) next++;
      this._put(String(next), item);
      // An item that was assigned to a field is not in `_order`, and so comes after the new one.
      const known = knownNames.get(this);
      if (known && known.push(String(next)) !== this._order.length) knownNames.delete(this);
    }
    return this;
  }

  /** Changes the items as `Array.prototype.splice` does, and numbers them afresh. */
  protected _splice(start: number, count: number, ...added: unknown[]): T[] {
    const items = this._contents();
    const removed = items.splice(start, count, ...added.map((value) => this._admit(value)));
    this._drop(this._names());
    this._push(items);
    return removed;
  }

  /** `index` as a position from the start. `spare` admits that many positions past the end. */
  protected _position(index: number, spare = 0): number {
    // A field that was assigned since a long list was last listed comes last, so it matters only to these indices.
    if (index < 0 || index >= (knownNames.get(this)?.length ?? 0)) knownNames.delete(this);
    const { length } = this;
    if (Number.isInteger(index) && index >= -length && index < length + spare)
      return index < 0 ? index + length : index;
    throw new RangeError(
      `${this.constructor.name}: index ${describe(index)} is out of range for ${length} items.`,
    );
  }

  /** `[index, item]` pairs, as Python's `enumerate` gives. */
  entries(): [number, T][] {
    return [...this._contents().entries()];
  }

  [Symbol.iterator](): Iterator<T> {
    return this._contents().values();
  }
}

/** A container whose items have names. Iterating it gives the names, as a Python dict does. */
export abstract class DictContainer<T> extends Container<T> {
  /** The item named `key`. Throws if there is none. */
  get(key: string): T {
    if (this.has(key)) return this._item(key);
    const keys = describe(this.keys());
    throw new RangeError(`${this.constructor.name}: there is no key ${describe(key)} among ${keys}.`);
  }

  /** Whether an item is named `key`. */
  has(key: string): boolean {
    return Object.hasOwn(this, key) && this._holds(this._item(key));
  }

  /** Adds or replaces the item named `key`. */
  set(key: string, item: T): this {
    this._put(key, item);
    return this;
  }

  /** Adds or replaces several items. */
  update(entries: Entries<T>): this {
    this._putAll(entries instanceof DictContainer ? entries.items() : entries);
    return this;
  }

  /** Removes and returns the item named `key`. */
  pop(key: string): T {
    const item = this.get(key);
    this._drop([key]);
    return item;
  }

  /** Removes every item. */
  clear(): void {
    this._drop(this._names());
  }

  /** The names, in the order that they were added. */
  keys(): string[] {
    return this._names();
  }

  /** The items, in order. */
  values(): T[] {
    return this._contents();
  }

  /** `[name, item]` pairs. */
  items(): [string, T][] {
    return this._names().map((name) => [name, this._item(name)]);
  }

  [Symbol.iterator](): Iterator<string> {
    return this._names().values();
  }
}
