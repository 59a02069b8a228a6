// The two kinds of work that the devices are given: a trace, and an all-reduce over the replicas.
import type { Task } from '../common/task';
import { bytesOf, type Tensor } from '../tensor';
import type { Compiler } from './compiler';
import type { StorageId, Trace } from './lazy-mode';
import { throwIfFailed, type Check, type Lowered } from './lowering';
import { typeText } from './lowering/syntax';
import type { DeviceMemory } from './memory';
import type { ArrayType, Client, DeviceArray, Executable } from './pjrt';
import type { Programs } from './programs';

/** What computations work with. */
export interface ComputationParts {
  client: Client;
  compiler: Compiler;
  memory: DeviceMemory;
  programs: Programs;
  /** The executables of all-reduces, by their text. */
  sums: Map<string, Executable>;
  /** Takes a function that waits for a program, and throws if one of its checks has failed. */
  checkLater(check: () => void): void;
}

/** Work in the devices' queue. */
export interface Computation {
  /** Starts it on the devices, and does not wait. It gives `false` if it must be compiled first. */
  start(): boolean;
  compile(blocks: boolean): Task;
  /** Lets go of its tensors. */
  release(): void;
}

/** A trace, which each of `devices` runs alike. */
export class TracedComputation implements Computation {
  constructor(
    private readonly parts: ComputationParts,
    private readonly trace: Trace,
    private readonly devices: readonly number[],
    private readonly occasion: string,
  ) {}

  start(): boolean {
    const { client, memory, programs } = this.parts;
    const compiled = programs.find(this.trace);
    if (!compiled) return false;
    const { executable, parameters, results, checks } = compiled;
    if (!executable) return true;

    const storages = this.trace.storages();
    const transient: DeviceArray[] = [];
    const sources = parameters.map((parameter): ((device: number) => DeviceArray) => {
      if (parameter.kind === 'buffer')
        return (device) => memory.get(storages[parameter.buffer], parameter, device);
      const bytes = this.#bytesOf(parameter);
      return (device) => transient[transient.push(client.put(bytes, parameter, device)) - 1];
    });
    // A run uses up the arrays that it writes, so no device starts until all have their copies.
    const args = this.devices.map((device) => sources.map((on) => on(device)));
    const outputs = this.devices.map((device, i) => executable.run(args[i], device));

    results.forEach((result, i) => {
      const arrays = outputs.map((output) => output[i]);
      if (result.kind === 'report') this.parts.checkLater(() => verify(checks, arrays));
      else if (storages[result.buffer]) memory.set(storages[result.buffer], result, arrays);
      else transient.push(...arrays);
    });
    for (const array of transient) array.dispose();
    return true;
  }

  compile(blocks: boolean): Task {
    return this.parts.programs.add(this.trace, this.occasion, blocks);
  }

  release(): void {
    this.trace.release();
  }

  #bytesOf(parameter: Exclude<Lowered['parameters'][number], { kind: 'buffer' }>): Uint8Array {
    if (parameter.kind === 'seed') return this.trace.seeds();
    const numbers = this.trace.numbers(parameter.sources);
    const isFloat = parameter.dtype === 'float64';
    return bytesOf(isFloat ? Float64Array.from(numbers, Number) : BigInt64Array.from(numbers, BigInt));
  }
}

/** Waits for a program. Every device has run the same one, so the first report stands for all. */
function verify(checks: readonly Check[], reports: readonly DeviceArray[]): void {
  const bytes = reports[0].read();
  for (const report of reports) report.dispose();
  throwIfFailed(checks, bytes);
}

/** Adds one flat tensor from each of `devices`. The first tensor then holds the sum, on all of them. */
export class AllReduce implements Computation {
  readonly #type: ArrayType;
  readonly #text: string;

  constructor(
    private readonly parts: ComputationParts,
    private readonly terms: readonly Tensor[],
    private readonly devices: readonly number[],
  ) {
    const [{ dtype, shape }] = terms;
    const [array, element] = [typeText({ dtype, shape }), typeText({ dtype, shape: [] })];
    const replicas = devices.map((_, replica) => replica);
    this.#type = { dtype, length: shape[0] };
    this.#text = `func.func @main(%term: ${array} {tf.aliasing_output = 0 : i32}) -> ${array} {
  %sum = "stablehlo.all_reduce"(%term) ({
  ^add(%a: ${element}, %b: ${element}):
    %c = stablehlo.add %a, %b : ${element}
    stablehlo.return %c : ${element}
  }) {replica_groups = dense<[[${replicas.join(', ')}]]> : tensor<1x${replicas.length}xi64>} : (${array}) -> ${array}
  func.return %sum : ${array}
}`;
  }

  start(): boolean {
    const { memory, sums } = this.parts;
    const executable = sums.get(this.#text);
    if (!executable) return false;
    const storages = this.terms.map(({ storageId }) => storageId as StorageId);
    const args = this.devices.map((device, i) => [memory.get(storages[i], this.#type, device)]);
    memory.set(storages[0], this.#type, executable.runTogether(args).flat());
    return true;
  }

  *compile(blocks: boolean): Task {
    const { compiler, sums } = this.parts;
    const source = { text: this.#text, parameters: [this.#type], replicas: this.devices };
    const cause = `an all_reduce of ${this.#type.length} gradient elements over ${this.devices.length} replicas`;
    sums.set(this.#text, yield* compiler.compile(source, cause, blocks));
  }

  release(): void {
    for (const term of this.terms) term.dispose();
  }
}
