// The tree of modules that holds a program's tensors under the names that they had in Python.
import { camelCase } from '../common/names';
import { MAX_DEPTH } from '../common/tree';
import { describe } from '../common/values';
import { BatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d } from '../nn/layers/batch-norm';
import { Linear } from '../nn/layers/linear';
import { defineBuffer } from '../nn/buffers';
import { isModule, keyOf } from '../nn/members';
import { Module } from '../nn/module';
import { TransposedLinear } from '../pretrained/transposed-linear';
import { corrupt } from '../serialization/input-file';
import { Parameter, type Tensor } from '../tensor';
import { parentOf, type LayerRole, type Roles } from './ownership';
import { stateNameOf, type Program } from './schema';

const OWN_FIELDS = ['training', '_buffers', '_name', '_source'];

const STATISTICS = ['running_mean', 'running_var', 'num_batches_tracked'];

/** The field for a Python name. One that a module here already uses, such as `type`, is kept in `$type`. */
function fieldFor(holder: Module, name: string): string {
  if (holder instanceof BatchNorm && STATISTICS.includes(name)) return camelCase(name);
  return name in Module.prototype || OWN_FIELDS.includes(name) ? `$${name}` : name;
}

const lastField = (holder: Module, name: string): string =>
  fieldFor(holder, name.slice(name.lastIndexOf('.') + 1));

/** The part of the graph that each submodule stands for, while the root is calling it. */
const bodies = new WeakMap<Module, (input: unknown) => unknown>();

/** A module of the original network. It holds tensors and a training mode; the root's graph does its work. */
export class Submodule extends Module {
  /** @internal Its dotted name in the original, which tells it from a module that was put in its place. */
  readonly _name: string;

  /** @internal */
  constructor(name: string) {
    super();
    this._name = name;
  }

  /** Runs only within a call of the whole exported module. */
  override forward(...[input]: unknown[]): unknown {
    const body = bodies.get(this);
    if (body) return body(input);
    throw new Error(
      `The exported module '${this._name}' cannot be called alone, moved or wrapped, since its work is part of one graph. Read its output with a forward hook, or put a native module in its place.`,
    );
  }

  override [keyOf](field: string): string {
    return field.replace(/^\$/, '');
  }
}

/** Calls the submodule `module`, and so its hooks, with `body` for its work. */
export function callSubmodule(module: Module, input: unknown, body: (input: unknown) => unknown): unknown {
  bodies.set(module, body);
  try {
    return module.forward(input);
  } finally {
    bodies.delete(module);
  }
}

/** The module or tensor that has the dotted `name` below `root` now. */
export function memberAt(root: Module, name: string): unknown {
  let member: unknown = root;
  for (const step of name ? name.split('.') : []) {
    member = isModule(member) ? Reflect.get(member, fieldFor(member, step)) : undefined;
  }
  if (member == null) throw new Error(`The exported graph needs '${name}', which is gone.`);
  return member;
}

/** The dotted names of all the program's modules, parents first and in Python's order. */
export function moduleNames(program: Program, tensorNames: Iterable<string>): Set<string> {
  const names = new Set(['']);
  const add = (name: string, depth = 0): void => {
    if (depth > MAX_DEPTH) throw corrupt(`the name ${describe(name)} has over ${MAX_DEPTH} parts`);
    if (names.has(name)) return;
    add(parentOf(name), depth + 1);
    names.add(name);
  };
  for (const { fqn } of program.graph_module.module_call_graph) add(fqn.replace(/@\d+$/, ''));
  for (const name of tensorNames) add(parentOf(name));
  return names;
}

/** The layer of `role` that fits the tensors which `tensorOf` gives. Its own are placeholders, and are freed. */
function layerFor(role: LayerRole, tensorOf: (field: string) => Tensor | undefined): Module {
  const [weight, mean] = [tensorOf('weight'), tensorOf('running_mean')];
  const options = { bias: tensorOf('bias') !== undefined, device: 'meta' } as const;
  const [rows, columns] = (weight ?? mean)!.shape;
  let layer: Module;
  if (role.kind === 'batchNorm') {
    const Norm = role.rank === 5 ? BatchNorm3d : role.rank === 4 ? BatchNorm2d : BatchNorm1d;
    layer = new Norm(rows, role.eps, role.momentum, weight !== undefined, mean !== undefined, options);
  } else {
    layer = role.transposed
      ? new TransposedLinear(rows, columns, options)
      : new Linear(columns, rows, options);
  }
  for (const placeholder of [...layer.parameters(), ...layer.buffers()]) placeholder.dispose();
  return layer;
}

/** Gives `root` the modules `names`, and puts `tensors` in them. `specs` are as the archive had them. */
export function populate(
  root: Module,
  names: ReadonlySet<string>,
  tensors: ReadonlyMap<string, Tensor>,
  { layers, modes }: Roles,
  specs: Program['graph_module']['signature']['input_specs'],
): void {
  const modules = new Map([['', root]]);
  for (const name of names) {
    if (name === '') continue;
    const layer = layers.get(name);
    const module = layer ? layerFor(layer, (field) => tensors.get(`${name}.${field}`)) : new Submodule(name);
    const parent = modules.get(parentOf(name))!;
    modules.set(name, module);
    Reflect.set(parent, lastField(parent, name), module);
  }

  for (const spec of specs) {
    const name = stateNameOf(spec);
    if (name === undefined) continue;
    const tensor = tensors.get(name);
    if (!tensor) throw corrupt(`the tensor ${describe(name)} is missing`);
    const holder = modules.get(parentOf(name))!;
    const field = lastField(holder, name);
    if (tensor instanceof Parameter) {
      Reflect.set(holder, field, tensor);
    } else {
      defineBuffer(holder, [field], tensor);
      holder._buffers[field] = spec.buffer?.persistent ?? false;
    }
  }

  root.train(modes.size === 0 || [...modes.values()].includes(true));
  for (const [name, training] of modes) modules.get(name)!.training = training;
}
