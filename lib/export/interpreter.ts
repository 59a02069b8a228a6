// Compiles a graph, once, into closures over numbered slots, and runs them.
import { messageOf } from '../common/errors';
import { camelCase } from '../common/names';
import { describe } from '../common/values';
import type { Module } from '../nn/module';
import { corrupt } from '../serialization/input-file';
import { Complex, deviceTypeOf, Float, Tensor, type Device, type DType } from '../tensor';
import { operatorFor, type Subgraph } from './operators';
import { deviceOf, dtypeOf, itemKindOf, layoutOf, memoryFormatOf, namesIn, unsupported } from './schema';
import type { Argument, DeviceEntry, Graph, Node, Numeral } from './schema';
import { callSubmodule } from './submodules';

/** Where a program was traced: the type of its device, and its floating-point dtype. */
export interface TracedOn {
  device: string;
  dtype: DType | undefined;
}

/** What one call of the module supplies to its graphs. */
export interface Host {
  moduleAt(name: string): Module;
  /** Stands in for the device that the program was traced on. */
  device: Device;
  /** Stands in for its floating-point dtype. */
  dtype: DType | undefined;
  /** Whether an intermediate may be freed after its last use. */
  frees: boolean;
}

/** A graph that is ready to run. */
export interface CompiledGraph {
  /** For each input, whether anything reads it. */
  reads: boolean[];
  run(inputs: readonly unknown[], host: Host): unknown[];
}

type Read = (slots: unknown[], host: Host) => unknown;

interface Step {
  node: Node;
  call: Read;
  /** The slots of the results, and of the values that nothing needs afterwards. */
  results: number[];
  spent: number[];
}

const POSITIONAL = 1;

const literals: Partial<Record<string, (value: never) => unknown>> = {
  as_none: () => null,
  as_bool: (value: boolean) => value,
  as_string: (value: string) => value,
  as_int: (value: Numeral) => (typeof value === 'string' ? BigInt(value) : value),
  as_float: (value: Numeral) => new Float(Number(value)),
  as_complex: ({ real, imag }: Record<string, Numeral>) => new Complex(Number(real), Number(imag)),
  as_scalar_type: dtypeOf,
  as_memory_format: memoryFormatOf,
  as_layout: layoutOf,
};

/** Arithmetic is done on numbers, so a symbolic value gets its type back when it is read. `+ 0` mends `-0`. */
const symbolic: Partial<Record<string, (value: unknown) => unknown>> = {
  as_sym_int: (value) => (typeof value === 'bigint' ? value : Number(value) + 0),
  as_sym_float: (value) => new Float(Number(value)),
  as_sym_bool: Boolean,
};

class Compiler {
  private readonly slots = new Map<string, number>();
  /** For each slot, the last step to read or write it. */
  private readonly lastUse: number[] = [];
  private readonly steps: Step[] = [];

  constructor(private readonly traced: TracedOn) {}

  compile(graph: Graph): CompiledGraph {
    const inputs = graph.inputs.map((input) => this.define(namesIn(input)[0], -1));
    for (const node of graph.nodes) {
      const call = this.call(node);
      const results = namesIn(node.outputs).map((name) => this.define(name, this.steps.length));
      this.steps.push({ node, call, results, spent: [] });
    }
    const outputs = graph.outputs.map((output) => this.argument(output));
    const { steps, lastUse } = this;
    for (let slot = inputs.length; slot < lastUse.length; slot++) steps[lastUse[slot]]?.spent.push(slot);
    return {
      reads: inputs.map((slot) => lastUse[slot] >= 0),
      run(values, host) {
        const slots = values.slice(0, inputs.length);
        execute(steps, slots, host);
        return outputs.map((read) => read(slots, host));
      },
    };
  }

  private define(name: string | null, step: number): number {
    if (name !== null) this.slots.set(name, this.lastUse.length);
    return this.lastUse.push(step) - 1;
  }

  private value(name: string): Read {
    const slot = this.slots.get(name);
    if (slot === undefined) throw corrupt(`the graph reads ${describe(name)} before computing it`);
    this.lastUse[slot] = this.steps.length;
    return (slots) => slots[slot];
  }

  private argument(argument: Argument): Read {
    return this.read(...Object.entries(argument)[0]);
  }

  private read(kind: string, value: unknown): Read {
    if (Object.hasOwn(literals, kind)) {
      const literal = literals[kind]!(value as never);
      return () => literal;
    }
    if (Object.hasOwn(symbolic, kind)) {
      const [read, cast] = [this.argument(value as Argument), symbolic[kind]!];
      return (slots, host) => cast(read(slots, host));
    }
    if (Array.isArray(value)) {
      const items = value.map((item) => this.read(itemKindOf(kind), item));
      return (slots, host) => items.map((read) => read(slots, host));
    }
    switch (kind) {
      case 'as_name':
        return this.value(value as string);
      case 'as_tensor':
        return this.value((value as { name: string }).name);
      case 'as_optional_tensor':
        return this.argument(value as Argument);
      case 'as_device': {
        const device = value as DeviceEntry;
        return device.type === this.traced.device ? (_, host) => host.device : () => deviceOf(device);
      }
      case 'as_graph': {
        const inner = compileGraph((value as { graph: Graph }).graph, this.traced);
        return (_, host): Subgraph =>
          (operands) =>
            inner.run(operands, host);
      }
      default:
        throw unsupported(`an argument of the kind ${describe(kind)}`);
    }
  }

  private input({ target, owner = '', modal, isGeneric }: Node, { name, arg }: Node['inputs'][number]): Read {
    if (name === modal?.name) {
      const [on, off] = [this.argument(modal.train), this.argument(modal.eval)];
      return (slots, host) => (host.moduleAt(owner).training ? on : off)(slots, host);
    }
    const { traced } = this;
    if (target.endsWith('.wrap_with_autocast')) {
      if (arg.as_string === traced.device)
        return (_, { device }) => (device === 'meta' ? traced.device : deviceTypeOf(device));
    } else if ('as_scalar_type' in arg && dtypeOf(arg.as_scalar_type) === traced.dtype) {
      // The trace writes `x.dtype` and a dtype that was chosen for its precision alike. Only widening is safe for both.
      return (_, { dtype = traced.dtype }) => (dtype === 'float64' || isGeneric ? dtype : traced.dtype);
    }
    return this.argument(arg);
  }

  private call(node: Node): Read {
    const positional: Read[] = [];
    const named: [string, Read][] = [];
    for (const input of node.inputs) {
      const read = this.input(node, input);
      if (input.kind === POSITIONAL || node.target === 'layer') positional.push(read);
      else named.push([input.name === 'self' ? 'input' : camelCase(input.name), read]);
    }
    if (node.target === 'layer') {
      return (slots, host) =>
        callModule(
          host.moduleAt(node.owner!),
          positional.map((read) => read(slots, host)),
        );
    }
    const operator = operatorFor(node.target) as (...args: unknown[]) => unknown;
    return (slots, host) => {
      const args = positional.map((read) => read(slots, host));
      if (named.length > 0)
        args.push(Object.fromEntries(named.map(([key, read]) => [key, read(slots, host)])));
      return operator(...args);
    };
  }
}

/** Calls a module on `input`. A hooked submodule also gets its subgraph, `work`, and that graph's other operands. */
function callModule(module: Module, [input, work, ...operands]: unknown[]): Tensor {
  const output = work
    ? callSubmodule(module, input, (given) => (work as Subgraph)([given, ...operands])[0])
    : module.forward(input);
  if (output instanceof Tensor) return output;
  throw new TypeError(
    `The exported graph needs a tensor from ${module.constructor.name}, and got ${describe(output)}.`,
  );
}

/** Runs `steps` over `slots`, which starts as the inputs. */
function execute(steps: readonly Step[], slots: unknown[], host: Host): void {
  // An in-place operator returns its argument, so one tensor can be in several slots. Inputs are only lent.
  const holders = new Map<unknown, number>(slots.map((input) => [input, Infinity]));
  for (const { node, call, results, spent } of steps) {
    let result: unknown;
    try {
      result = call(slots, host);
    } catch (error) {
      if (node.owner && error instanceof Object) {
        Object.assign(error, { message: `${messageOf(error)}\nIn the exported module '${node.owner}'.` });
      }
      throw error;
    }
    const values: unknown[] = Array.isArray(result) ? result.flat() : [result];
    results.forEach((slot, i) => {
      const value = (slots[slot] = values[i]);
      if (value instanceof Tensor) holders.set(value, (holders.get(value) ?? 0) + 1);
    });
    if (!host.frees) continue;
    for (const slot of spent) {
      const value = slots[slot];
      if (!(value instanceof Tensor)) continue;
      const left = holders.get(value)! - 1;
      holders.set(value, left);
      if (left === 0) value.dispose();
    }
  }
}

/** Compiles `graph`. Throws if anything in it cannot run. */
export function compileGraph(graph: Graph, traced: TracedOn): CompiledGraph {
  return new Compiler(traced).compile(graph);
}
