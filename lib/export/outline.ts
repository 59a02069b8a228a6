// A graph has the work of its modules inline. When a user hooks or replaces one, this pass takes that work out and
// leaves a call of the module, or refuses by name where the graph does not tell what the module takes and gives.
import type { Module } from '../nn/module';
import { namesIn, type Argument, type Graph, type Node } from './schema';
import { memberAt, Submodule } from './submodules';

/** What a user has done to a module of the original network. */
export type Change = [name: string, kind: 'hooked' | 'replaced'];

const isBelow = (name: string, parent: string): boolean => name.startsWith(`${parent}.`);

/** The changes to the submodules `names` of `root`, which are given and returned with parents first. */
export function changesOf(root: Module, names: readonly string[]): Change[] {
  const changes: Change[] = [];
  for (const name of names) {
    if (changes.some(([other, kind]) => kind === 'replaced' && isBelow(name, other))) continue;
    const module = memberAt(root, name);
    if (!(module instanceof Submodule) || module._name !== name) changes.push([name, 'replaced']);
    else if (Object.hasOwn(module, 'forward')) changes.push([name, 'hooked']);
  }
  return changes;
}

const named = (names: readonly (string | null)[]): string[] => names.filter((name) => name !== null);
const readsOf = ({ inputs }: Node): string[] =>
  named(inputs.flatMap(({ arg }) => (arg.as_graph ? [] : namesIn(arg))));
const resultsOf = ({ outputs }: Node): string[] => named(namesIn(outputs));
const reference = (name: string): Argument => ({ as_name: name });
const tensorNamed = (name: string): Argument => ({ as_tensor: { name } });

/** Takes the calls of one module out of a graph. */
class Outliner {
  /** The numbers of the module's calls that have been met. */
  readonly calls = new Set<number>();

  /** `state` has the graph's names for the tensors of modules. */
  constructor(
    private readonly change: Change,
    private readonly state: ReadonlySet<string | null>,
  ) {}

  refusal(reason: string): Error {
    const [name, kind] = this.change;
    return new Error(
      `ExportedModule.forward: '${name}' cannot be ${kind}, because ${reason}. That works for Linear layers, batch norms and any module that maps one tensor to one.`,
    );
  }

  visit(graph: Graph): Graph {
    let nodes = graph.nodes.map((node) => {
      if (this.callOf(node) !== undefined) return node;
      const inputs = node.inputs.map((input) =>
        input.arg.as_graph
          ? { ...input, arg: { as_graph: { graph: this.visit(input.arg.as_graph.graph) } } }
          : input,
      );
      return { ...node, inputs };
    });
    for (const call of new Set(nodes.map((node) => this.callOf(node)))) {
      if (call === undefined) continue;
      if (this.calls.has(call)) throw this.refusal('one call of it lies in several subgraphs');
      this.calls.add(call);
      nodes = this.outline({ ...graph, nodes }, call);
    }
    return { ...graph, nodes };
  }

  private callOf({ calls }: Node): number | undefined {
    return calls?.find(([name]) => name === this.change[0])?.[1];
  }

  private outline(graph: Graph, call: number): Node[] {
    const [owner, kind] = this.change;
    const isTensor = (name: string): boolean => Object.hasOwn(graph.tensor_values, name);
    const makesTensor = (node: Node): boolean => resultsOf(node).some(isTensor);
    const members = graph.nodes.filter((node) => this.callOf(node) === call);
    const body = new Set<Node>();
    const made = new Set<string>();
    // A size of the input or of the result is computed once, and may be read by later modules too.
    for (const node of members.slice(0, members.findLastIndex(makesTensor) + 1)) {
      if (!makesTensor(node) && !readsOf(node).some((name) => made.has(name))) continue;
      body.add(node);
      for (const name of resultsOf(node)) made.add(name);
    }
    const readLater = [
      ...graph.nodes.filter((node) => !body.has(node)).flatMap(readsOf),
      ...named(namesIn(graph.outputs)),
    ];
    const results = [...new Set(readLater)].filter((name) => made.has(name));
    const needed = [...new Set([...body].flatMap(readsOf))].filter((name) => !made.has(name));
    const given = needed.filter((name) => isTensor(name) && !this.state.has(name));
    if (given.length !== 1 || results.length !== 1 || !isTensor(results[0])) {
      throw this.refusal(
        `in the graph it takes ${given.length} tensor(s) and gives ${results.length} value(s)`,
      );
    }

    const operands = [...given, ...needed.filter((name) => name !== given[0])].map(reference);
    const outputs = results.map(tensorNamed);
    const work: Argument = { as_graph: { graph: { ...graph, inputs: operands, outputs, nodes: [...body] } } };
    const args = kind === 'hooked' ? [operands[0], work, ...operands.slice(1)] : [operands[0]];
    const last = [...body].at(-1)!;
    const replacement: Node = {
      target: 'layer',
      owner,
      calls: last.calls!.slice(
        0,
        last.calls!.findIndex(([name]) => name === owner),
      ),
      inputs: args.map((arg) => ({ name: '', arg, kind: null })),
      outputs,
    };
    return graph.nodes.flatMap((node) => (node === last ? replacement : body.has(node) ? [] : node));
  }
}

/** `graph` with a call in place of the work of each module of `changes`. `state` names the modules' tensors in it. */
export function outline(
  root: Module,
  graph: Graph,
  changes: readonly Change[],
  state: ReadonlySet<string | null>,
): Graph {
  return changes.reduceRight((result, change) => {
    const outliner = new Outliner(change, state);
    const outlined = outliner.visit(result);
    // A list of modules is never called, so its hooks do not run in Python either.
    const isList = change[1] === 'hooked' && (memberAt(root, change[0]) as Module).children().length > 0;
    if (outliner.calls.size > 0 || isList) return outlined;
    throw outliner.refusal('it does no work of its own in the graph');
  }, graph);
}
