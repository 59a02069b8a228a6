// Containers of modules.
import { types } from 'node:util';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { Tensor } from '../../tensor';
import { chain } from '../intermediates';
import { isModule } from '../members';
import type { Layer, Module } from '../module';
import { foldsRepeats } from '../printing';
import { DictContainer, ListContainer, type Entries } from './container';

function checkModule(container: Module, value: unknown): Module {
  if (isModule(value)) return value;
  const advice = isArray(value) ? ' Spread an array into separate arguments.' : '';
  throw new TypeError(
    `${container.constructor.name}: expected an nn.Module, received ${describe(value)}.${advice}`,
  );
}

/** A list that accepts modules of type `In`, and gives them back as `Out`. */
abstract class ListOfModules<In extends Module, Out extends Module> extends ListContainer<Out> {
  protected _holds(value: unknown): value is Out {
    return isModule(value);
  }

  protected _admit(value: unknown): Out {
    return checkModule(this, value) as Out;
  }

  /** Adds `module` at the end. */
  append(module: In): this {
    return this._push([module]);
  }

  /** Adds `modules` at the end. */
  extend(modules: Iterable<In>): this {
    return this._push(modules);
  }

  /** Adds `module` before position `index`, and numbers the modules afresh. */
  insert(index: number, module: In): this {
    this._splice(this._position(index, 1), 0, module);
    return this;
  }

  /** Removes and returns the module at `index`, and numbers the rest afresh. */
  pop(index = -1): Out {
    return this._splice(this._position(index), 1)[0];
  }
}

/**
 * Calls its modules in order, each on the output of the last. They are named `0`, `1`, … or, given one object
 * or Map, by its keys. The type parameters are for a chain that does not map one tensor to another.
 */
export class Sequential<Input = Tensor, Output = Tensor> extends ListOfModules<Module, Layer> {
  constructor(
    ...modules: Module[] | [named: Readonly<Record<string, Module>> | ReadonlyMap<string, Module>]
  ) {
    super();
    const [first] = modules;
    if (modules.length === 1 && (isPlainObject(first) || types.isMap(first)))
      this._putAll(first as Entries<Module>);
    else this._push(modules);
  }

  override forward(input: Input): Output {
    return chain(this._contents(), input) as Output;
  }

  /** A `Sequential` of the same modules from `start` up to `end`, under the same names. */
  slice(start?: number, end?: number): Sequential {
    const names = this._names().slice(start, end);
    return new Sequential(new Map(names.map((name) => [name, this._item(name)])));
  }
}

/** A list of modules. A plain array in a field does the same job; this one is a module itself. */
export class ModuleList<M extends Module = Layer> extends ListOfModules<M, M> {
  static readonly [foldsRepeats] = true;

  constructor(modules: Iterable<M> | null = null) {
    super();
    this._push(modules ?? []);
  }

  /** A list of the same modules from `start` up to `end`. */
  slice(start?: number, end?: number): ModuleList<M> {
    return new ModuleList(this._contents().slice(start, end));
  }
}

/** Modules by name. `Initial` remembers the class of each that the constructor was given. */
export class ModuleDict<M extends Module = Layer, Initial = unknown> extends DictContainer<M> {
  constructor(modules: (Entries<M> & Initial) | null = null) {
    super();
    this.update(modules ?? []);
  }

  override get<Key extends keyof Initial & string>(key: Key): Extract<Initial[Key], Module>;
  override get(key: string): M;
  override get(key: string): Module {
    return super.get(key);
  }

  protected _holds(value: unknown): value is M {
    return isModule(value);
  }

  protected _admit(value: unknown): M {
    return checkModule(this, value) as M;
  }
}
