// A graph is flat, and fixed in the mode that it was traced in. This pass gives each call back to the module
// that made it: an affine call or a batch norm becomes a call of that layer, and a training flag follows that
// module's mode.
import { warn } from '../common/warn';
import { Parameter, type Tensor } from '../tensor';
import { namesIn, stateNameOf, type Argument, type Graph, type Node, type Program } from './schema';

/** The settings of a native layer. `transposed` is for a weight that is kept as `[in, out]`. */
export type LayerRole =
  | { kind: 'affine'; transposed: boolean }
  | { kind: 'batchNorm'; rank: number; eps: number; momentum: number | null };

/** What the graph tells about the modules. */
export interface Roles {
  /** The modules that become native layers, by name. */
  layers: Map<string, LayerRole>;
  /** The mode at export of each module whose mode matters. */
  modes: Map<string, boolean>;
}

/** From a graph's names for the module's tensors to their dotted names. */
type StateNames = Map<string | null, string | undefined>;

const MODE_FLAGS = ['train', 'training', 'use_input_stats'];
const COUNTER = 'num_batches_tracked';
const BATCH_NORM =
  /^torch\.ops\.aten\.(batch_norm|_native_batch_norm_legit(_functional|_no_training)?)\.\w+$/;

/** The dotted name of the module that holds `name`, which is `''` for the root. */
export const parentOf = (name: string): string => name.slice(0, Math.max(name.lastIndexOf('.'), 0));

const within = (owner: string, name: string): string => (owner ? `${owner}.${name}` : name);

/** The stack reads `key,name,class;key,name,class`, and a module's second call has `@1` after its key or name. */
function framesOf(node: Node): { name: string; number: number; type: string }[] {
  return (node.metadata?.nn_module_stack?.split(';') ?? []).map((frame) => {
    const [name = '', type = ''] = frame.split(',').slice(-2);
    return { name: name.replace(/@\d+$/, ''), number: Number(/@(\d+),/.exec(frame)?.[1] ?? 0), type };
  });
}

function argumentOf(node: Node, name: string): Argument | undefined {
  return node.inputs.find((input) => input.name === name)?.arg;
}

/** Makes `node` a call of the layer `owner` on its argument `input`. */
function callLayer(node: Node, owner: string, input: string): void {
  const inputs = node.inputs.filter(({ name }) => name === input);
  Object.assign(node, {
    target: 'layer',
    owner,
    inputs,
    outputs: node.outputs.slice(0, 1),
    modal: undefined,
  });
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
    const counts = new Set<Node>();
    for (const node of graph.nodes) {
      const frames = framesOf(node);
      const { name: owner = '', type = '' } = frames.at(-1) ?? {};
      node.owner = this.modules.has(owner) ? owner : '';
      node.calls = frames.filter(({ name }) => name !== '').map(({ name, number }) => [name, number]);
      node.isGeneric = type.startsWith('torch.nn.modules.');
      delete node.metadata;
      const stateOf = (name: string): string | undefined => names.get(namesIn(argumentOf(node, name))[0]);
      this.findLayer(node, stateOf);
      this.findMode(node, stateOf);
      if (BATCH_NORM.test(node.target)) this.findBatchNorm(node, graph, names, stateOf);
      if (node.modal?.name === 'other') {
        counts.add(node);
        names.set(namesIn(node.outputs)[0], stateOf('self'));
      }

      // What follows a call's last subgraph is the inputs of each.
      const last = node.inputs.findLastIndex(({ arg }) => arg.as_graph);
      for (const { arg } of node.inputs.filter(({ arg }) => arg.as_graph)) {
        const operands = node.inputs.slice(last + 1).flatMap((input) => namesIn(input.arg));
        const { graph: inner } = arg.as_graph!;
        this.visit(inner, new Map(namesIn(inner.inputs).map((name, i) => [name, names.get(operands[i])])));
      }
    }
    // A native layer counts its own batches.
    graph.nodes = graph.nodes.filter((node) => !counts.has(node) || !this.isBatchNorm(node.owner!));
  }

  isBatchNorm(name: string): boolean {
    return this.layers.get(name)?.kind === 'batchNorm';
  }

  private findBatchNorm(
    node: Node,
    graph: Graph,
    names: StateNames,
    stateOf: (argument: string) => string | undefined,
  ): void {
    const owner = node.owner!;
    const isOwn = (field: string): boolean => {
      const isGiven = (namesIn(argumentOf(node, field))[0] ?? null) !== null;
      return isGiven ? stateOf(field) === within(owner, field) : !this.tensors.has(within(owner, field));
    };
    // Neither a frozen batch norm, which has no counter, nor an instance norm that was decomposed into one counts.
    const tracks = this.tensors.has(within(owner, COUNTER)) && stateOf('running_mean') !== undefined;
    if (!tracks && !(node.target.includes('.batch_norm.') && !stateOf('running_mean') && stateOf('weight')))
      return;
    const input = namesIn(argumentOf(node, 'input'))[0] ?? '';
    const rank = Object.hasOwn(graph.tensor_values, input) ? graph.tensor_values[input].sizes.length : 0;
    const [eps, momentum] = ['eps', 'momentum'].map((name) => Number(argumentOf(node, name)?.as_float));
    const isPlain = rank >= 2 && rank <= 5 && eps + momentum >= 0;
    if (!owner || !isPlain || !['weight', 'bias', 'running_mean', 'running_var'].every(isOwn)) {
      return warn(
        `torch.export.load: the batch norm in '${owner}' is not a layer of its own, so syncBatchnorm, weight averaging and freezing cannot act on it.`,
      );
    }
    this.layers.set(owner, { kind: 'batchNorm', rank, eps, momentum: momentum || null });
    if (node.target.includes('no_training')) this.modes.set(owner, false);
    // A decomposed graph hands the new statistics on to the layer's next call.
    const [, , , mean, variance] = namesIn(node.outputs);
    if (variance) names.set(mean, stateOf('running_mean')).set(variance, stateOf('running_var'));
    callLayer(node, owner, 'input');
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
    const known = this.layers.get(owner);
    if (known && (known.kind !== 'affine' || known.transposed !== transposed)) return;
    this.layers.set(owner, { kind: 'affine', transposed });
    callLayer(node, owner, input);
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
  program.submodules = [...modules].filter((name) => name !== '' && !pass.layers.has(name));

  // A native batch norm updates its own statistics.
  const isKept = (_: unknown, i: number): boolean =>
    !pass.isBatchNorm(parentOf(signature.output_specs[i].buffer_mutation?.buffer_name ?? ''));
  graph.outputs = graph.outputs.filter(isKept);
  signature.output_specs = signature.output_specs.filter(isKept);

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
