// The module that `torch.export.load` gives: binds a call to the graph's inputs, and delivers its outputs.
import { messageOf } from '../common/errors';
import { isSealed } from '../nn/intermediates';
import type { Module } from '../nn/module';
import { corrupt } from '../serialization/input-file';
import { Float, noGrad, scope, Tensor } from '../tensor';
import { bindInputs } from './inputs';
import { compileGraph, type CompiledGraph } from './interpreter';
import { changesOf, outline, type Change } from './outline';
import { dtypeOf, namesIn, stateNameOf, unsupported, type Argument, type Program } from './schema';
import { memberAt, Submodule } from './submodules';
import { leafCount, parseTree, unflatten, type Tree } from './trees';

interface Plan {
  program: Program;
  /** The hooks and replacements that `graph` is compiled for, as text. */
  changes: string;
  graph: CompiledGraph;
  /** The inputs that had the trace's floating-point dtype. */
  floats: number[];
  inputTree: Tree;
  outputTree: Tree;
  /** For each of the graph's inputs, the name of the module's tensor, unless the caller supplies it. */
  stateNames: (string | undefined)[];
  userInputs: Argument[];
  /** For each of the graph's outputs, the input that it is the new value of, unless the caller gets it. */
  mutated: (number | undefined)[];
}

function plan(root: Module, program: Program, changes: readonly Change[]): Plan {
  const { graph, signature, module_call_graph, treespec_namedtuple_fields } = program.graph_module;
  const { in_spec, out_spec } = module_call_graph[0].signature!;
  const stateNames = signature.input_specs.map((spec) => {
    const name = stateNameOf(spec);
    if (name !== undefined || spec.user_input || spec.constant_input) return name;
    throw unsupported(`an input of the kind '${Object.keys(spec)[0]}'`);
  });
  const mutated = signature.output_specs.map((spec) => {
    if (spec.user_output) return undefined;
    const name = spec.buffer_mutation?.buffer_name ?? spec.parameter_mutation?.parameter_name;
    const index = name
      ? stateNames.indexOf(name)
      : graph.inputs.findIndex((input) => namesIn(input)[0] === spec.user_input_mutation?.user_input_name);
    if (index < 0) throw unsupported(`an output of the kind '${Object.keys(spec)[0]}'`);
    if (!graph.inputs[index].as_tensor) throw corrupt('the graph writes to what is not a tensor');
    return index;
  });
  const [inputTree, outputTree] = [in_spec, out_spec].map((spec) =>
    parseTree(spec, treespec_namedtuple_fields),
  );
  const userInputs = graph.inputs.filter((_, i) => stateNames[i] === undefined);
  if (inputTree.children?.length !== 2 || leafCount(inputTree) !== userInputs.length)
    throw corrupt("the graph's inputs do not match the arguments of its module");
  const metas = graph.inputs.map(({ as_tensor }) => as_tensor && graph.tensor_values[as_tensor.name]);
  const dtypes = metas.map((meta) => meta && dtypeOf(meta.dtype));
  const traced = {
    device: metas.find(Boolean)?.device.type ?? 'cpu',
    dtype: dtypes.find((dtype) => dtype?.includes('float')),
  };
  const state = new Set(namesIn(graph.inputs.filter((_, i) => stateNames[i] !== undefined)));
  return {
    program,
    changes: String(changes),
    graph: compileGraph(outline(root, graph, changes, state), traced),
    floats: dtypes.flatMap((dtype, i) => (dtype && dtype === traced.dtype ? i : [])),
    inputTree,
    outputTree,
    stateNames,
    userInputs,
    mutated,
  };
}

/** A copy of a module, or one that has travelled, compiles its own plan at its first call. */
const plans = new WeakMap<Module, Plan>();

/**
 * A program from `torch.export`, as a module with the original's names. `Inputs` and `Output` are the
 * caller's word for what `forward` takes and gives. Made by `torch.export.load`.
 */
export class ExportedModule<Inputs extends unknown[] = unknown[], Output = Tensor> extends Submodule {
  /** @internal The program as text, which is quick to copy and to send. */
  readonly _source: string;

  /** @internal Throws if anything in `program` cannot run. */
  constructor(program: Program) {
    super('');
    plans.set(this, plan(this, program, []));
    this._source = JSON.stringify(program);
  }

  /** Takes the positional inputs of the export, then an object of its keyword inputs if it had any. */
  override forward(...args: Inputs): Output {
    const program = plans.get(this)?.program ?? (JSON.parse(this._source) as Program);
    const changes = changesOf(this, program.submodules ?? []);
    if (plans.get(this)?.changes !== String(changes)) plans.set(this, plan(this, program, changes));
    // A hook on a layer, or a user's layer in its place, is free to store the tensors that it sees.
    const frees = this.children().every((child) => isSealed(child));
    const body = (): unknown => run(this, plans.get(this)!, args, frees);
    return (frees ? scope(body) : body()) as Output;
  }
}

function run(root: Module, plan: Plan, args: readonly unknown[], frees: boolean): unknown {
  const { graph, stateNames, mutated } = plan;
  let given: unknown[];
  try {
    given = bindInputs(args, plan.inputTree, plan.userInputs, plan.program);
  } catch (error) {
    throw Object.assign(error as Error, { message: `ExportedModule.forward: ${messageOf(error)}` });
  }
  let next = 0;
  const inputs = stateNames.map((name, i) => {
    if (name === undefined) return given[next++];
    return graph.reads[i] || mutated.includes(i) ? memberAt(root, name) : undefined;
  });
  const { device = 'cpu' } = inputs.find((input) => input instanceof Tensor) ?? {};
  // Where layers hold every weight, the graph reads none, so the module is asked.
  const float = plan.floats.map((i) => inputs[i]).find((input) => input instanceof Tensor);
  const dtype = (float ?? root.parameters().find((parameter) => parameter.isFloatingPoint()))?.dtype;
  const outputs = graph.run(inputs, {
    device,
    dtype,
    frees,
    moduleAt: (name) => memberAt(root, name) as Module,
  });

  const results: unknown[] = [];
  outputs.forEach((output, i) => {
    const target = mutated[i];
    if (target === undefined) results.push(output instanceof Float ? output.value : output);
    // Through `data`, as batch norm's own kernels do, so that backward can still use what it saved.
    else noGrad(() => (inputs[target] as Tensor).data.copy_(output as Tensor));
  });
  return unflatten(plan.outputTree, results.values());
}
