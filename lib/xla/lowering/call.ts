// Applies a rule to one operation: reads the arguments that it asks for, and writes its results.
import { camelCase } from '../../common/names';
import { product } from '../../common/shapes';
import type { DType } from '../../tensor';
import type { Builder } from './builder';
import type { Memory } from './memory';
import { dtypeOfLiteral, literalOf, type ChangingNumbers } from './numbers';
import { valueOf, type Binding, type Operation } from './operators';
import type { Argument, Program, ProgramNode, ProgramValue } from './program';
import { resultType, type Promotable } from './promotion';
import type { Reporter } from './report';
import { UnsupportedError, type Call, type Rule } from './rule';
import type { Shape } from './shapes';
import type { Check, NumberSource } from './signature';
import { hasElementType, type TensorType } from './syntax';
import type { Value } from './value';

/** What the operations of one program share. */
export interface Context {
  program: Program;
  builder: Builder;
  memory: Memory;
  numbers: ChangingNumbers;
  reporter: Reporter;
  precision: Call['precision'];
  /** For each call, the key from which its random numbers follow. */
  seeds: Value;
}

/** The arguments that decide only where a result lies, and its type. */
const ALWAYS_IMPLIED = [
  'dtype',
  'layout',
  'device',
  'pin_memory',
  'memory_format',
  'non_blocking',
  'keepdim',
];

/** One application of a rule. {@link Call} documents what the rule may ask of it. */
export class RuleCall implements Call {
  readonly builder: Builder;
  readonly precision: Call['precision'];
  readonly results: readonly (ProgramValue | undefined)[];
  /** The generator's key and counter, once this call has drawn. */
  #random: Value | undefined;
  readonly #unread: Set<Binding>;
  /** The numbers that the rule has read and that may change. */
  readonly #changing = new Map<Value, { source: NumberSource; recorded: number }>();
  readonly #writes: [ProgramValue, Value][] = [];

  constructor(
    private readonly context: Context,
    private readonly node: ProgramNode,
    private readonly operation: Operation,
  ) {
    this.builder = context.builder;
    this.precision = context.precision;
    const { bindings, results } = operation;
    this.results = results.map((index) => (index === null ? undefined : this.#placeOf(index)));
    const isResult = ({ given }: Binding): boolean => results.includes(valueOf(given) ?? -1);
    this.#unread = new Set(bindings.filter((binding) => !isResult(binding)));
    this.implied(...ALWAYS_IMPLIED);
  }

  get result(): TensorType {
    return this.results.find((type) => type !== undefined)!;
  }

  apply(rule: Rule<never>): void {
    const { memory, numbers } = this.context;
    const args = {};
    for (const binding of this.operation.bindings) {
      let resolved: unknown;
      const get = (): unknown => {
        this.#unread.delete(binding);
        return (resolved ??= this.#resolve(binding.given, binding.source));
      };
      Object.defineProperty(args, camelCase(binding.name), { get });
    }
    const contents = [rule(args as never, this)].flat();
    for (const { name, isDefault, source } of this.#unread) {
      if (!isDefault) this.refuse(`with the argument ${camelCase(name)}`);
      if (numbers.find(source)) numbers.constants.push(source);
    }
    this.results.forEach((place, i) => {
      if (place) this.#writes.push([place, contents[i] ?? this.refuse(`with a result number ${i + 1}`)]);
    });
    for (const [place, content] of this.#writes) {
      const { dtype, shape } = place;
      const converted = content.to(dtype);
      memory.write(
        place,
        content.count === product(shape) ? converted.reshape(shape) : converted.expand(shape),
      );
    }
  }

  commonDtype(): DType {
    const operands = this.operation.bindings.flatMap(({ given, isDefault }): Promotable[] => {
      const [literal, index] = [literalOf(given), valueOf(given)];
      if (literal !== undefined && !isDefault) return [{ dtype: dtypeOfLiteral(literal), kind: 'number' }];
      if (index === undefined) return [];
      const { dtype, shape, isWrappedNumber } = this.#placeOf(index);
      return [{ dtype, kind: isWrappedNumber ? 'number' : shape.length === 0 ? 'scalar tensor' : 'tensor' }];
    });
    return resultType(operands);
  }

  implied(...names: string[]): void {
    for (const binding of this.#unread) {
      if (names.includes(binding.name) || names.includes(camelCase(binding.name)))
        this.#unread.delete(binding);
    }
  }

  recorded(scalar: Value): number | undefined {
    return scalar.known ?? this.#changing.get(scalar)?.recorded;
  }

  fixed(scalar: Value): number {
    const changing = this.#changing.get(scalar);
    if (changing) this.context.numbers.constants.push(changing.source);
    return this.recorded(scalar) ?? this.refuse('with a tensor in place of a number');
  }

  write(name: string, content: Value, item = 0): void {
    const { given } = this.operation.bindings.find((binding) => camelCase(binding.name) === name)!;
    this.#writes.push([this.#placeOf(valueOf(Array.isArray(given) ? given[item] : given)!), content]);
  }

  check(isWrong: Value, kind: Check['kind'], message: string, subject = isWrong): void {
    this.context.reporter.check(
      { kind, message, call: this.context.program.calls[this.node.call] },
      isWrong,
      subject,
    );
  }

  randomBits(dtype: 'uint32' | 'uint64', shape: Shape): Value {
    const key = this.context.seeds.narrow(0, this.node.call, 1);
    const random = this.#random ?? key.concat(0, this.builder.full(0, key));
    const attributes = { rng_algorithm: '#stablehlo<rng_algorithm THREE_FRY>' };
    const types = [random, { dtype, shape: [product(shape)] }];
    const [state, bits] = this.builder.emitAll('rng_bit_generator', [random], types, attributes);
    this.#random = state;
    return bits.reshape(shape);
  }

  refuse(what: string): never {
    throw refusalOf(this.context.program, this.node, what);
  }

  #placeOf(index: number): ProgramValue {
    const place = this.context.program.values[index];
    const stored = this.context.memory.dtypeOf(place.buffer);
    if (!hasElementType(place.dtype)) this.refuse(`with the dtype ${place.dtype}`);
    if (place.dtype !== stored) this.refuse(`with ${stored} memory that is viewed as ${place.dtype}`);
    return place;
  }

  #resolve(given: Argument, source: Binding['source']): unknown {
    const { numbers, memory } = this.context;
    if (Array.isArray(given)) return given.map((one, item) => this.#resolve(one, { ...source, item }));
    if (given === null || typeof given !== 'object') return given;
    if ('number' in given) {
      const changing = numbers.find(source);
      if (changing) this.#changing.set(changing, { source, recorded: Number(given.number) });
      return changing ?? this.builder.scalar(given.number, dtypeOfLiteral(given.number));
    }
    const place = this.#placeOf(given.value);
    return numbers.find({ buffer: place.buffer })?.expand(place.shape) ?? memory.read(place);
  }
}

/** The error for a node that cannot be lowered, or not `what`, as in "with the argument generator". */
export function refusalOf(
  { calls }: Program,
  { op, overload, call }: ProgramNode,
  what = '',
): UnsupportedError {
  const subject = [overload ? `${op}.${overload}` : op, what].join(' ').trim();
  return new UnsupportedError(`XLA cannot run the operator ${subject}. It comes from ${calls[call]}.`);
}
