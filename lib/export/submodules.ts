// The tree of modules that holds a program's tensors under the names that they had in Python.
import { MAX_DEPTH } from '../common/tree';
import { describe } from '../common/values';
import { Linear } from '../nn/layers/linear';
import { defineBuffer } from '../nn/buffers';
import { isModule, keyOf } from '../nn/members';
import { Module } from '../nn/module';
import { TransposedLinear } from '../pretrained/transposed-linear';
import { corrupt } from '../serialization/input-file';
import { Parameter, type Tensor } from '../tensor';
import { parentOf, type Roles } from './ownership';
import { stateNameOf, type Program } from './schema';

const OWN_FIELDS = ['training', '_buffers', '_source'];

/** A Python name that a module here already uses, such as `type`, is kept in the field `$type`. */
const fieldFor = (name: string): string =>
  name in Module.prototype || OWN_FIELDS.includes(name) ? `$${name}` : name;

const lastField = (name: string): string => fieldFor(name.slice(name.lastIndexOf('.') + 1));

/** A module of the original network. It holds tensors and a training mode; the root's graph does its work. */
export class Submodule extends Module {
  override [keyOf](field: string): string {
    return field.replace(/^\$/, '');
  }
}

/** The module or tensor that has the dotted `name` below `root` now. */
export function memberAt(root: Module, name: string): unknown {
  let member: unknown = root;
  for (const step of name ? name.split('.') : []) {
    member = isModule(member) ? Reflect.get(member, fieldFor(step)) : undefined;
  }
  if (member == null) {
    throw new Error(
      `The exported graph needs '${name}', which is gone. Only its Linear layers can be replaced.`,
    );
  }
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

function layerOver(weight: Tensor, bias: Tensor | undefined, transposed: boolean): Module {
  const [rows, columns] = weight.shape;
  const options = { bias: bias !== undefined, device: 'meta' } as const;
  const layer = transposed
    ? new TransposedLinear(rows, columns, options)
    : new Linear(columns, rows, options);
  for (const placeholder of layer.parameters()) placeholder.dispose();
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
    const module = layer
      ? layerOver(tensors.get(`${name}.weight`)!, tensors.get(`${name}.bias`), layer.transposed)
      : new Submodule();
    modules.set(name, module);
    Reflect.set(modules.get(parentOf(name))!, lastField(name), module);
  }

  for (const spec of specs) {
    const name = stateNameOf(spec);
    if (name === undefined) continue;
    const tensor = tensors.get(name);
    if (!tensor) throw corrupt(`the tensor ${describe(name)} is missing`);
    const [holder, field] = [modules.get(parentOf(name))!, lastField(name)];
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
