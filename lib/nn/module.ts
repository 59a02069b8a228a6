// The base class of every network. This file is its public face: the work is done by `members.ts`,
// `state-dict.ts`, `conversion.ts`, `hooks.ts` and `printing.ts`.
import { inspect } from 'node:util';
import type { CompileMode } from '../capture';
import { bindArguments, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import {
  Parameter,
  zeroGradient,
  type Device,
  type DType,
  type RemovableHandle,
  type Tensor,
} from '../tensor';
import type { Gradients } from './backward-hooks';
import { addBuffer, isBufferValue } from './buffers';
import { castTo, convertModule, emptyOn, moveTo, type ModuleToArguments } from './conversion';
import { addHook, type HookOptions } from './hooks';
import {
  beforeLoad,
  checkModule,
  fieldsOf,
  isModule,
  keyOf,
  membersOf,
  onNewMemory,
  onOwnerCopied,
} from './members';
import { checkFieldName, findByName, namedModules, namedTensors, type NamingOptions } from './names';
import { printModule } from './printing';
import { scopeForward } from './scoped-forward';
import { loadState, saveState } from './state-dict';
import type { IncompatibleKeys, LoadStateDictOptions, StateDict } from './state-dict';

/** Any module that maps one tensor to another: the type for a field or argument whose class varies. */
export interface Layer extends Module {
  forward(input: Tensor): Tensor;
}

type Recurse = Arguments<{ recurse?: boolean }, ['recurse']>;
type Naming = Arguments<NamingOptions, ['prefix', 'recurse', 'removeDuplicate']>;
type Inputs<M extends Module> = Parameters<M['forward']>;
type Output<M extends Module> = ReturnType<M['forward']>;

const NAMING = { prefix: '', recurse: true, removeDuplicate: true };
const values = <T>(entries: [string, T][]): T[] => entries.map(([, value]) => value);

/**
 * A piece of a network. Its parameters and children are whatever its own fields hold, arrays included, under
 * the field's name. Call it through `forward`.
 *
 * @example
 * class Block extends nn.Module {
 *   norm = new nn.LayerNorm(64);
 *   fc = new nn.Linear(64, 64);
 *   forward(x: Tensor) { return x.add(this.fc.forward(this.norm.forward(x))); }
 * }
 */
export class Module {
  /** Set in a subclass to run its `forward` in a `torch.scope`. It must then `keep()` what it stores. */
  static scoped = false;

  /** Whether dropout, batch norm and the like behave as in training. Set by {@link train} and {@link eval}. */
  training = true;
  /** @internal The fields that are buffers, and whether each is persistent. */
  readonly _buffers: Record<string, boolean> = {};
  /** @internal The mark of `torch.compile`. */
  declare _compileMode?: CompileMode;

  constructor() {
    if (new.target.scoped) scopeForward(new.target.prototype);
  }

  /** The computation. A subclass gives it any signature, and hooks run whenever it is called. */
  forward(..._args: unknown[]): unknown {
    throw new Error(`${this.constructor.name} has no forward method: define one, or call its children.`);
  }

  /** Sets the field `name` to a tensor that is saved and moved with the module but not trained. */
  registerBuffer<T extends Tensor | null>(
    name: string,
    tensor: T,
    ...args: Arguments<{ persistent?: boolean }, ['persistent']>
  ): T {
    const { persistent } = bindArguments('registerBuffer', args, { persistent: true });
    checkFieldName('registerBuffer', this, name);
    if (!isBufferValue(tensor)) {
      throw new TypeError(
        `registerBuffer: '${name}' takes a plain tensor or null, received ${describe(tensor)}.`,
      );
    }
    addBuffer(this, name, tensor);
    this._buffers[name] = persistent;
    return tensor;
  }

  /** Sets the field `name` to a parameter, as assigning it does. */
  registerParameter(name: string, param: Parameter | null): void {
    checkFieldName('registerParameter', this, name);
    if (param !== null && !(param instanceof Parameter)) {
      throw new TypeError(
        `registerParameter: expected an nn.Parameter or null, received ${describe(param)}.`,
      );
    }
    Reflect.set(this, name, param);
  }

  /** Sets the field `name` to a child, as assigning it does. */
  addModule(name: string, module: Module | null): void {
    checkFieldName('addModule', this, name);
    if (module !== null && !isModule(module)) {
      throw new TypeError(`addModule: expected an nn.Module or null, received ${describe(module)}.`);
    }
    Reflect.set(this, name, module);
  }

  /** The same as {@link addModule}. */
  registerModule(name: string, module: Module | null): void {
    this.addModule(name, module);
  }

  /** Every parameter once, in PyTorch's order. */
  parameters(...args: Recurse): Parameter[] {
    return values(this.namedParameters(bindArguments('parameters', args, { recurse: true })));
  }

  /** `[name, parameter]` pairs. A tied parameter comes once, under its first name. */
  namedParameters(...args: Naming): [string, Parameter][] {
    const options = bindArguments('namedParameters', args, NAMING);
    return namedTensors(this, 'parameter', options) as [string, Parameter][];
  }

  /** Every buffer once, persistent or not. */
  buffers(...args: Recurse): Tensor[] {
    return values(this.namedBuffers(bindArguments('buffers', args, { recurse: true })));
  }

  /** `[name, buffer]` pairs. */
  namedBuffers(...args: Naming): [string, Tensor][] {
    return namedTensors(this, 'buffer', bindArguments('namedBuffers', args, NAMING));
  }

  /** The modules directly below this one, each once. */
  children(): Module[] {
    return values(this.namedChildren());
  }

  /** `[name, child]` pairs. The items of an array `h` are children named `h.0`, `h.1`. */
  namedChildren(): [string, Module][] {
    const names = new Map<Module, string>();
    for (const { kind, key, value } of membersOf(this)) {
      if (kind === 'module' && value !== this && !names.has(value)) names.set(value, key);
    }
    return Array.from(names, ([child, name]) => [name, child]);
  }

  /** This module and all below it, each once, parents first. */
  modules(): Module[] {
    return values(this.namedModules());
  }

  /** `[name, module]` pairs, starting with `['', this]`. */
  namedModules(options: Omit<NamingOptions, 'recurse'> = {}): [string, Module][] {
    return namedModules(
      this,
      bindArguments('namedModules', [options], { prefix: '', removeDuplicate: true }),
    );
  }

  /** The module that has the dotted name `target` in {@link namedModules}. */
  getSubmodule(target: string): Module {
    return findByName('getSubmodule', target, this.namedModules({ removeDuplicate: false }));
  }

  /** Replaces the module that has the dotted name `target`. */
  setSubmodule(target: string, module: Module): void {
    checkModule('setSubmodule', module);
    const places = this.namedModules({ removeDuplicate: false }).flatMap(([name, parent]) =>
      membersOf(parent)
        .filter(({ kind }) => kind === 'module')
        .map((member) => [name ? `${name}.${member.key}` : member.key, member] as const),
    );
    const { holder, field } = findByName('setSubmodule', target, places);
    Reflect.set(holder, field, module);
  }

  /** The parameter that has the dotted name `target`. */
  getParameter(target: string): Parameter {
    return findByName('getParameter', target, this.namedParameters({ removeDuplicate: false }));
  }

  /** The buffer that has the dotted name `target`. */
  getBuffer(target: string): Tensor {
    return findByName('getBuffer', target, this.namedBuffers({ removeDuplicate: false }));
  }

  /** Calls `fn` on every module below this one, children first, and then on this one. */
  apply(fn: (module: Module) => unknown): this {
    const visit = (module: Module, path: Module[]): void => {
      for (const child of module.children()) if (!path.includes(child)) visit(child, [...path, child]);
      fn(module);
    };
    visit(this, [this]);
    return this;
  }

  /** Sets {@link training} here and below. Each child's own `train` is called, so a subclass may override it. */
  train(mode = true): this {
    if (typeof mode !== 'boolean')
      throw new TypeError(`train: expected a boolean, received ${describe(mode)}.`);
    this.training = mode;
    switching.add(this);
    try {
      for (const child of this.children()) if (!switching.has(child)) child.train(mode);
    } finally {
      switching.delete(this);
    }
    return this;
  }

  /** `train(false)`. */
  eval(): this {
    return this.train(false);
  }

  /** Freezes (`false`) or unfreezes every parameter. */
  requiresGrad_(...args: Arguments<{ requiresGrad?: boolean }, ['requiresGrad']>): this {
    const { requiresGrad } = bindArguments('requiresGrad_', args, { requiresGrad: true });
    for (const parameter of this.parameters()) parameter.requiresGrad_(requiresGrad);
    return this;
  }

  /** Drops every gradient, or with `setToNone: false` fills it with zeros. */
  zeroGrad(...args: Arguments<{ setToNone?: boolean }, ['setToNone']>): void {
    const { setToNone } = bindArguments('zeroGrad', args, { setToNone: true });
    for (const parameter of this.parameters()) {
      if (setToNone) parameter.grad = null;
      else zeroGradient(parameter);
    }
  }

  /** Parameters and persistent buffers by name. They share memory with the module: clone them for a snapshot. */
  stateDict(options: { prefix?: string; keepVars?: boolean } = {}): StateDict {
    const { prefix, keepVars } = bindArguments('stateDict', [options], { prefix: '', keepVars: false });
    return saveState(this, prefix, keepVars);
  }

  /**
   * Copies `state` into the module. If a key or shape does not fit, it throws and has changed nothing. With a load
   * post hook, the keys are checked only after the copy and that hook.
   */
  loadStateDict(
    state: Readonly<StateDict> | ReadonlyMap<string, Tensor>,
    ...args: Arguments<LoadStateDictOptions, ['strict', 'assign']>
  ): IncompatibleKeys {
    const defaults = { strict: true, assign: false, keyMap: null };
    return loadState(this, state, bindArguments<LoadStateDictOptions>('loadStateDict', args, defaults));
  }

  /** Define it to save one more tensor, under the key `_extra_state`. */
  getExtraState?(): Tensor;
  /** Define it to receive what {@link getExtraState} saved. */
  setExtraState?(state: Tensor): void;

  /**
   * Moves parameters, gradients and buffers to a device, and casts the floating and complex ones. Parameters
   * stay the same objects, so ties and optimizers remain valid.
   */
  to(...args: ModuleToArguments): this {
    return this._apply(moveTo(args));
  }

  /** Moves the module to a GPU, by index or name. */
  cuda(device: number | Device = 'cuda'): this {
    return this.to(typeof device === 'number' ? `cuda:${device}` : device);
  }

  /** Moves the module to the CPU. */
  cpu(): this {
    return this.to('cpu');
  }

  /** Casts floating parameters and buffers to float32. */
  float(): this {
    return this._apply(castTo('float32'));
  }

  /** Casts floating parameters and buffers to float64. */
  double(): this {
    return this._apply(castTo('float64'));
  }

  /** Casts floating parameters and buffers to float16. */
  half(): this {
    return this._apply(castTo('float16'));
  }

  /** Casts floating parameters and buffers to bfloat16. */
  bfloat16(): this {
    return this._apply(castTo('bfloat16'));
  }

  /** Casts every parameter and buffer, integer ones included. */
  type(dstType: DType): this {
    return this._apply((tensor) => (tensor.dtype === dstType ? tensor : tensor.to(dstType)));
  }

  /** Gives parameters and buffers uninitialised memory on `device`: the way off the meta device. */
  toEmpty(options: { device: Device }): this {
    return this._apply(emptyOn(options));
  }

  /** Replaces the contents of every parameter, gradient and buffer by `convert`'s. All conversions end here. */
  _apply(convert: (tensor: Tensor) => Tensor): this {
    convertModule(this, convert);
    return this;
  }

  /** Calls `hook` before each `forward`. It may return new arguments, or one tensor for them. */
  registerForwardPreHook(
    hook: (module: this, args: Inputs<this>) => Inputs<this> | Tensor | void,
    options: HookOptions = {},
  ): RemovableHandle {
    const call = 'registerForwardPreHook';
    return addHook(call, this, ['forwardPre'], hook, prepends(call, options));
  }

  /** Calls `hook` after each `forward`, and with `alwaysCall` after a throw too. It may return a new output. */
  registerForwardHook(
    hook: (module: this, args: Inputs<this>, output: Output<this>) => Output<this> | void,
    options: HookOptions & { alwaysCall?: boolean } = {},
  ): RemovableHandle {
    const call = 'registerForwardHook';
    const { prepend, alwaysCall } = bindArguments(call, [options], { prepend: false, alwaysCall: false });
    return addHook(call, this, alwaysCall ? ['forward', 'forwardFailure'] : ['forward'], hook, prepend);
  }

  /** Calls `hook` when backward reaches the module's outputs. It may return new gradients for them. */
  registerFullBackwardPreHook(
    hook: (module: Module, gradOutput: Gradients) => Gradients | void,
    options: HookOptions = {},
  ): RemovableHandle {
    const call = 'registerFullBackwardPreHook';
    return addHook(call, this, ['backwardPre'], hook, prepends(call, options));
  }

  /** Calls `hook` when backward has the gradients of the module's inputs. It may return new ones. */
  registerFullBackwardHook(
    hook: (module: Module, gradInput: Gradients, gradOutput: Gradients) => Gradients | void,
    options: HookOptions = {},
  ): RemovableHandle {
    const call = 'registerFullBackwardHook';
    return addHook(call, this, ['backward'], hook, prepends(call, options));
  }

  /** Calls `hook` before this module's tensors go into a state dict. */
  registerStateDictPreHook(hook: (module: Module, prefix: string) => void): RemovableHandle {
    return addHook('registerStateDictPreHook', this, ['stateDictPre'], hook);
  }

  /** Calls `hook` once this module's tensors are in `state`, which it may change. */
  registerStateDictPostHook(
    hook: (module: Module, state: StateDict, prefix: string) => void,
  ): RemovableHandle {
    return addHook('registerStateDictPostHook', this, ['stateDictPost'], hook);
  }

  /** Calls `hook` before a load, with a copy of the state that it may change. */
  registerLoadStateDictPreHook(
    hook: (module: Module, state: StateDict, prefix: string) => void,
  ): RemovableHandle {
    return addHook('registerLoadStateDictPreHook', this, ['loadPre'], hook);
  }

  /** Calls `hook` after a load. Keys that it takes out of the two lists no longer fail a strict load. */
  registerLoadStateDictPostHook(hook: (module: Module, keys: IncompatibleKeys) => void): RemovableHandle {
    return addHook('registerLoadStateDictPostHook', this, ['loadPost'], hook);
  }

  /** The settings that {@link toString} shows between the parentheses. */
  extraRepr(): string {
    return '';
  }

  /** The tree of modules, as PyTorch prints it. */
  toString(): string {
    return printModule(this);
  }

  [inspect.custom](): string {
    return this.toString();
  }

  [fieldsOf](): Iterable<string> {
    return Object.keys(this);
  }

  [keyOf](field: string): string {
    return field;
  }

  /** @internal */
  [onNewMemory](): void {}

  /** @internal */
  [onOwnerCopied](_owner: Module): void {}

  /** @internal */
  [beforeLoad](_state: StateDict, _prefix: string): void {}
}

/** The modules whose `train` is running, so that a field that points back at one is not followed. */
const switching = new Set<Module>();

function prepends(call: string, options: HookOptions): boolean {
  return bindArguments(call, [options], { prepend: false }).prepend;
}
