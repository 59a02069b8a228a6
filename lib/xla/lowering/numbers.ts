// The numbers that may change from run to run, such as a learning rate. They reach a program as two arrays, so that
// a new value compiles nothing and a run makes two transfers for all of them.
import { isFloatDType, type DType } from '../../tensor';
import type { Builder } from './builder';
import type { Port } from './memory';
import type { Argument, Literal, Program } from './program';
import type { Numbers, NumberSource } from './signature';
import type { Value } from './value';

/** The dtype that holds any number of the kind of `literal`. */
export function dtypeOfLiteral(literal: Literal): DType {
  return typeof literal === 'number' ? 'float64' : typeof literal === 'bigint' ? 'int64' : 'bool';
}

/** The number that `given` is, if it is a `Scalar` or a float. */
export function literalOf(given: Argument): Literal | undefined {
  return given !== null && typeof given === 'object' && 'number' in given ? given.number : undefined;
}

function keyOf(source: NumberSource): string {
  return 'buffer' in source ? `${source.buffer}` : `${source.call} ${source.position} ${source.item}`;
}

/** Each number of `program` that may change, and its dtype. */
function* sourcesOf({ buffers, values, nodes }: Program): Generator<[NumberSource, DType]> {
  for (const { buffer, dtype, isWrappedNumber } of values) {
    if (isWrappedNumber && buffers[buffer].kind === 'input') yield [{ buffer }, dtype];
  }
  for (const { call, arguments: args } of nodes) {
    for (const [position, { given, changes }] of args.entries()) {
      for (const [item, one] of changes ? [given].flat().entries() : []) {
        const literal = literalOf(one);
        if (literal === undefined) continue;
        yield [Array.isArray(given) ? { call, position, item } : { call, position }, dtypeOfLiteral(literal)];
      }
    }
  }
}

/** The two parameters of one program that carry such numbers, and the value of each number in them. */
export class ChangingNumbers {
  readonly parameters: Port<Numbers>[];
  /** Those that a rule has had to take as they were recorded. */
  readonly constants: NumberSource[] = [];
  readonly #values = new Map<string, Value>();

  constructor(builder: Builder, program: Program) {
    const all = [...sourcesOf(program)];
    this.parameters = (['float64', 'int64'] as const).map((dtype) => {
      const own = all.filter(([, kind]) => isFloatDType(kind) === isFloatDType(dtype));
      const array = builder.parameter({ dtype, shape: [own.length] });
      own.forEach(([source, kind], i) =>
        this.#values.set(keyOf(source), array.narrow(0, i, 1).reshape([]).to(kind)),
      );
      return [array, { kind: 'numbers', dtype, length: own.length, sources: own.map(([source]) => source) }];
    });
  }

  /** The number from `source`, if it is one that changes. */
  find(source: NumberSource): Value | undefined {
    return this.#values.get(keyOf(source));
  }
}
