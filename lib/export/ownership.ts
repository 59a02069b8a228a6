// A graph is flat, and fixed in the mode that it was traced in. This pass gives each call back to the module
// that made it: an affine call becomes a call of that layer, and a training flag follows that module's mode.
import { Parameter, type Tensor } from '../tensor';
import { namesIn, stateNameOf, type Argument, type Graph, type Node, type Program } from './schema';

/** What the graph tells about the modules. */
export interface Roles {
  /** The affine layers by name, and whether each keeps its weight as `[in, out]`. */
  layers: Map<string, { transposed: boolean }>;
  /** The mode at export of each module whose mode matters. */
  modes: Map<string, boolean>;
}

/** From a graph's names for the module's tensors to their dotted names. */
type StateNames = ReadonlyMap<string | null, string | undefined>;

const MODE_FLAGS = ['train', 'training', 'use_input_stats'];
const COUNTER = 'num_batches_tracked';

/** The dotted name of the module that holds `name`, which is `''` for the root. */
export const parentOf = (name: string): string => name.slice(0, Math.max(name.lastIndexOf('.'), 0));

const within = (owner: string, name: string): string => (owner ? `${owner}.${name}` : name);

/** The stack reads `key,name,class;key,name,class`, and a module's second call has `@1` after its name. */
function ownerOf(node: Node): string {
  const innermost = node.metadata?.nn_module_stack?.split(';').at(-1) ?? '';
  return (innermost.split(',').at(-2) ?? '').replace(/@\d+$/, '');
}

function argumentOf(node: Node, name: string): Argument | undefined {
  return node.inputs.find((input) => input.name === name)?.arg;
}

/** The call that counts a batch norm's batches, which a trace in evaluation mode leaves out. */
function countingFor(owner: string, names: StateNames): Node[] {
  const [name] = [...names].find(([, state]) => state === within(owner, COUNTER)) ?? [];
  if (!name) return [];
  const inputs = [
    { name: 'self', arg: { as_tensor: { name } }, kind: null },
    { name: 'other', arg: { as_int: 1 }, kind: null },
  ];
  const modal = { name: 'other', train: { as_int: 1 }, eval: { as_int: 0 } };
  return [{ target: 'torch.ops.aten.add_.Tensor', inputs, outputs: [], owner, modal }];
}

class Pass implements Roles {
  readonly layers: Roles['layers'] = new Map();
  readonly modes: Roles['modes'] = new Map();
  /** How many tensors each module holds, its children's included. */
  private readonly counts = new Map<string, number>();

  constructor(
    private readonly tensors: ReadonlyMap<string, Tensor>,
    private readonly modules: ReadonlySet<string>,
  ) {
    for (const name of tensors.keys()) {
      for (let owner = parentOf(name); owner; owner = parentOf(owner)) {
        this.counts.set(owner, (this.counts.get(owner) ?? 0) + 1);
      }
    }
  }

  visit(graph: Graph, names: StateNames): void {
    const counts: Node[] = [];
    for (const node of graph.nodes) {
      const owner = ownerOf(node);
      node.owner = this.modules.has(owner) ? owner : '';
      delete node.metadata;
      const stateOf = (name: string): string | undefined => names.get(namesIn(argumentOf(node, name))[0]);
      this.findLayer(node, stateOf);
      this.findMode(node, stateOf);
      if (node.modal && /batch_norm/.test(node.target) && this.modes.get(node.owner) === false) {
        counts.push(...countingFor(node.owner, names));
      }

      // What follows a call's last subgraph is the inputs of each.
      const last = node.inputs.findLastIndex(({ arg }) => arg.as_graph);
      for (const { arg } of node.inputs.filter(({ arg }) => arg.as_graph)) {
        const operands = node.inputs.slice(last + 1).flatMap((input) => namesIn(input.arg));
        const { graph: inner } = arg.as_graph!;
        this.visit(inner, new Map(namesIn(inner.inputs).map((name, i) => [name, names.get(operands[i])])));
      }
    }
    graph.nodes = graph.nodes.concat(counts);
  }

  private findLayer(node: Node, stateOf: (argument: string) => string | undefined): void {
    const transposed = node.target === 'torch.ops.aten.addmm.default' && node.inputs.length === 3;
    if (!transposed && node.target !== 'torch.ops.aten.linear.default') return;
    const [input, weight, bias] = transposed ? ['mat1', 'mat2', 'self'] : ['input', 'weight', 'bias'];
    const weightName = stateOf(weight);
    if (weightName === undefined || !argumentOf(node, input)) return;

    const hasBias = namesIn(argumentOf(node, bias))[0] !== null;
    const holds = (owner: string, field: string, name = ''): boolean =>
      this.tensors.get(name) instanceof Parameter &&
      this.tensors.get(`${owner}.${field}`) === this.tensors.get(name);
    // A tied weight goes by any one of its names, so the caller is the better guess.
    const owner = [node.owner!, parentOf(weightName)].find(
      (owner) =>
        holds(owner, 'weight', weightName) &&
        (!hasBias || holds(owner, 'bias', stateOf(bias))) &&
        this.counts.get(owner) === (hasBias ? 2 : 1),
    );
    if (owner === undefined || this.tensors.get(weightName)!.dim() !== 2) return;
    if (this.layers.get(owner)?.transposed === !transposed) return;
    this.layers.set(owner, { transposed });
    Object.assign(node, { target: 'layer', owner, inputs: node.inputs.filter(({ name }) => name === input) });
  }

  private findMode(node: Node, stateOf: (argument: string) => string | undefined): void {
    const flag = node.inputs.find(({ name, arg }) => MODE_FLAGS.includes(name) && 'as_bool' in arg);
    const other = argumentOf(node, 'other');
    const dropout = argumentOf(node, 'dropout_p');
    if (flag) {
      const training = flag.arg.as_bool === true;
      if (/_norm/.test(node.target)) {
        // A norm with no running statistics has one mode, and so has a frozen one, which counts no batches.
        const isFrozen = !training && !this.tensors.has(within(node.owner!, COUNTER));
        if (stateOf('running_mean') === undefined || isFrozen) return;
      }
      node.modal = { name: flag.name, train: { as_bool: true }, eval: { as_bool: false } };
      this.modes.set(node.owner!, training);
    } else if (dropout?.as_float) {
      node.modal = { name: 'dropout_p', train: dropout, eval: { as_float: 0 } };
      this.modes.set(node.owner!, true);
    } else if (
      other &&
      /\.add_?\.Tensor$/.test(node.target) &&
      stateOf('self') === within(node.owner!, COUNTER)
    ) {
      node.modal = { name: 'other', train: other, eval: { as_int: 0 } };
    }
  }
}

/** Rewrites `program` in place, and tells what its `modules` are. `tensors` are the archive's, by name. */
export function assignOwners(
  program: Program,
  tensors: ReadonlyMap<string, Tensor>,
  modules: ReadonlySet<string>,
): Roles {
  const { graph, signature } = program.graph_module;
  const pass = new Pass(tensors, modules);
  pass.visit(
    graph,
    new Map(graph.inputs.map((input, i) => [namesIn(input)[0], stateNameOf(signature.input_specs[i])])),
  );

  // A tied tensor that is also read outside its layer must not change when that layer is adapted or replaced.
  const plainNames = new Map<Tensor | undefined, string>();
  for (const [name, tensor] of tensors) if (!pass.layers.has(parentOf(name))) plainNames.set(tensor, name);
  for (const { parameter } of signature.input_specs) {
    if (!parameter || !pass.layers.has(parentOf(parameter.parameter_name))) continue;
    parameter.parameter_name =
      plainNames.get(tensors.get(parameter.parameter_name)) ?? parameter.parameter_name;
  }
  return pass;
}
