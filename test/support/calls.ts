// Replays the calls that `test/reference/calls.py` describes, by the naming rule alone, and compares outcomes.
import { F, nn, Tensor, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { countHandles } from '#lib/tensor/memory/index';
import { messageOf } from '#lib/common/errors';
import { camelCase } from '#lib/common/names';
import { describe, isArray, isPlainObject } from '#lib/common/values';

interface Input {
  data: Tensor;
  view?: [shape: number[], stride: number[], offset: number];
  requiresGrad?: true;
}

/** One call in PyTorch, and what came of it. */
export interface Call {
  inputs: Input[];
  args: unknown[];
  named?: Record<string, unknown>;
  /** The arguments of `forward`, when the call constructs a module. */
  forward?: unknown[];
  /** The default dtype during the call. */
  defaultDtype?: 'float64';
  error?: string;
  result?: unknown;
  /** The names of the results, when they are a named tuple. */
  fields?: string[];
  uninitialised?: true;
  /** The inputs that the call wrote to, by index. */
  changed?: Record<string, Tensor>;
  gradients?: (Tensor | null)[];
}

/** Calls by the Python path of what they call. */
export type Calls = Record<string, Call[]>;

type Callable = (...args: unknown[]) => unknown;

/** The namespaces that a path starts from. */
const roots: Record<string, object> = { torch, Tensor: Tensor.prototype, F, nn };

/** The object that should hold the Python `path`, and the name that it should have there. */
export function locate(path: string): [holder: object, name: string] {
  const [root, ...names] = path.split('.').map(camelCase);
  const holder = names.slice(0, -1).reduce((outer, name) => Reflect.get(outer, name) as object, roots[root]);
  return [holder, names[names.length - 1]];
}

/** A fresh copy of an input. */
export function build({ data, view, requiresGrad }: Input): Tensor {
  const tensor = view
    ? data
        .clone()
        .asStrided(...view)
        .detach()
    : data.clone();
  return requiresGrad ? tensor.requiresGrad_() : tensor;
}

/** `whole` makes the counterpart of a Python float with no fraction. */
function decode(value: unknown, inputs: Tensor[], whole: (value: number) => unknown): unknown {
  if (isArray(value)) return value.map((item) => decode(item, inputs, whole));
  if (!isPlainObject(value)) return value;
  if ('$input' in value) return inputs[value.$input as number];
  if ('$whole' in value) return whole(value.$whole as number);
  if ('$bigint' in value) return BigInt(value.$bigint as string);
  if ('$complex' in value) return new torch.Complex(...(value.$complex as [number, number]));
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [camelCase(key), decode(item, inputs, whole)]),
  );
}

/** Prepares the call, so that a module's own tensors exist before any are counted. */
export function prepare(path: string, call: Call, inputs: Tensor[]): () => unknown {
  // A plain number is what users write; `torch.float` matters only where no input is floating already.
  const floating = inputs.some((input) => input.isFloatingPoint() || input.isComplex());
  const whole = floating || !/^(torch|Tensor)/.test(path) ? Number : torch.float;
  const args = decode(call.named ? [...call.args, call.named] : call.args, inputs, whole) as unknown[];
  // `full` takes its dtype from the value, and there Python's `int` is a `bigint`.
  if (path === 'torch.full' && Number.isInteger(call.args[1])) args[1] = BigInt(call.args[1] as number);

  const [holder, name] = locate(path);
  if (call.forward) {
    const module = Reflect.construct(Reflect.get(holder, name) as Callable, args) as nn.Module;
    return () => module.forward(...(decode(call.forward, inputs, whole) as unknown[]));
  }
  const self = holder === Tensor.prototype ? (args.shift() as Tensor) : holder;
  return () => {
    const member: unknown = Reflect.get(self, name);
    return typeof member === 'function' ? (member as Callable).apply(self, args) : member;
  };
}

/** The tensors in a result. */
export function tensorsIn(value: unknown): Tensor[] {
  if (value instanceof Tensor) return [value];
  return isArray(value) ? value.flatMap(tensorsIn) : [];
}

function compare(what: string, actual: unknown, expected: unknown, uninitialised = false): void {
  if (expected instanceof Tensor && actual instanceof Tensor) {
    const blank = (tensor: Tensor) => (uninitialised ? torch.zerosLike(tensor) : tensor.detach());
    try {
      // Tight enough in double precision to show a detour through float32.
      const tolerance = /float64|complex128/.test(expected.dtype) ? { rtol: 1e-11, atol: 1e-12 } : {};
      assertClose(blank(actual), blank(expected), { equalNan: true, ...tolerance });
    } catch (error) {
      throw new Error(`${what}: ${messageOf(error)}`, { cause: error });
    }
  } else if (isArray(expected) && isArray(actual) && actual.length === expected.length) {
    expected.forEach((item, i) => compare(`${what}[${i}]`, actual[i], item, uninitialised));
  } else if (JSON.stringify(actual ?? null) !== JSON.stringify(expected)) {
    throw new Error(`${what}: expected ${describe(expected)}, received ${describe(actual)}`);
  }
}

function gradientsOf(result: unknown, inputs: Tensor[]): (Tensor | null)[] {
  const outputs = tensorsIn(result).filter((tensor) => tensor.requiresGrad);
  const gradOutputs = outputs.map((output) =>
    torch.arange(output.numel(), { dtype: 'float64' }).cos().to(output.dtype).view(output.shape),
  );
  const wanted = inputs.filter((input) => input.requiresGrad);
  return torch.autograd.grad(outputs, wanted, { gradOutputs, allowUnused: true });
}

/** Each LAPACK chooses the signs of singular vectors and eigenvectors, and the values were recorded with x64's. */
function withRecordedSigns(path: string, result: unknown, recorded: unknown): unknown {
  if (process.arch === 'x64' || !/(_lowrank|\.eigh)$/.test(path)) return result;
  return (result as Tensor[]).map((vectors, i) => {
    if (vectors.dim() < 2 || vectors.isComplex()) return vectors;
    const agreement = vectors
      .detach()
      .mul((recorded as Tensor[])[i])
      .sum(-2, true);
    return torch.where(agreement.lt(0), vectors.neg(), vectors);
  });
}

function replay(path: string, call: Call): void {
  const inputs = call.inputs.map(build);
  torch.manualSeed(0);
  const invoke = prepare(path, call, inputs);
  const live = countHandles();
  let result: unknown;
  try {
    result = torch.withDefaultDtype(call.defaultDtype ?? 'float32', invoke);
  } catch (error) {
    if (call.error === undefined) throw error;
    return;
  }
  if (call.error !== undefined) throw new Error(`succeeded, but PyTorch refuses: ${call.error}`);

  const made = new Set(tensorsIn(result).filter((tensor) => !inputs.includes(tensor)));
  const leaked = countHandles() - live - made.size;
  if (leaked > 0) throw new Error(`left ${leaked} intermediates`);

  const recorded = decode(call.result, [], Number);
  const aligned = withRecordedSigns(path, result, recorded);
  compare('result', aligned, recorded, call.uninitialised);
  call.fields?.forEach((field, i) => {
    if (Reflect.get(result as object, camelCase(field)) !== (result as unknown[])[i])
      throw new Error(`no field '${field}'`);
  });
  for (const [index, expected] of Object.entries(call.changed ?? {})) {
    compare(`input ${index}`, inputs[Number(index)], expected, call.uninitialised);
  }
  if (call.gradients) compare('gradients', gradientsOf(aligned, inputs), call.gradients);
}

/** Replays `calls` of `path`, and describes each one whose outcome differs from PyTorch's. */
export function disagreements(path: string, calls: Call[]): string[] {
  return calls.flatMap((call) => {
    try {
      torch.scope(() => replay(path, call));
      return [];
    } catch (error) {
      const inputs = call.inputs.map(
        ({ data, view }) => `${data.dtype}[${(view?.[0] ?? data.shape).join()}]`,
      );
      const args = JSON.stringify([...call.args, ...(call.named ? [call.named] : [])]);
      return [
        `${args.replace(/\{"\$input":(\d+)\}/g, (_, i: string) => inputs[Number(i)])}: ${messageOf(error)}`,
      ];
    }
  });
}
