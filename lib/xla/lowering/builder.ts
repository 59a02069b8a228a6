// Collects StableHLO operations and prints them. An operation that is asked for twice is made once, and one that no
// result needs is not printed, so rules need not be thrifty.
import { product } from '../../common/shapes';
import type { DType } from '../../tensor';
import type { Literal } from './program';
import type { Shape } from './shapes';
import { convertLiteral, integer, literalText, typeText, type TensorType } from './syntax';
import { Value } from './value';

/** Attributes by name, as text. */
export type Attributes = Record<string, string>;

interface Operation {
  text: string;
  operands: readonly Value[];
}

/** `%3#1` is the second result of the operation `%3`. */
const operationOf = ({ name }: Value): string => name.split('#')[0];

/** The body of a function, or of a region. */
export class Builder {
  readonly #operations = new Map<string, Operation>();
  readonly #names = new Map<string, string>();
  #parameters = 0;

  constructor(private readonly prefix = '%v') {}

  parameter(type: TensorType): Value {
    return new Value(this, `${this.prefix}_${this.#parameters++}`, type);
  }

  /** An operation with one result. `op` is in the `stablehlo` dialect unless it names another. */
  emit(
    op: string,
    operands: readonly Value[],
    type: TensorType,
    attributes?: Attributes,
    region?: string,
  ): Value {
    return this.emitAll(op, operands, [type], attributes, region)[0];
  }

  emitAll(
    op: string,
    operands: readonly Value[],
    types: readonly TensorType[],
    attributes: Attributes = {},
    region?: string,
  ): Value[] {
    const entries = Object.entries(attributes).map(([name, text]) => `${name} = ${text}`);
    const text =
      `"${op.includes('.') ? op : `stablehlo.${op}`}"(${operands.map(({ name }) => name).join(', ')})` +
      (region ? ` (${region})` : '') +
      (entries.length > 0 ? ` {${entries.join(', ')}}` : '') +
      ` : (${operands.map(typeText).join(', ')}) -> (${types.map(typeText).join(', ')})`;
    const name = this.#names.get(text) ?? `${this.prefix}${this.#names.size}`;
    const isTuple = types.length > 1;
    this.#names.set(text, name);
    this.#operations.set(name, { text: `${name}${isTuple ? `:${types.length}` : ''} = ${text}`, operands });
    return types.map((type, i) => new Value(this, isTuple ? `${name}#${i}` : name, type));
  }

  scalar(literal: Literal, dtype: DType): Value {
    const { name } = this.constant([literal], { dtype, shape: [] });
    return new Value(this, name, { dtype, shape: [] }, { known: convertLiteral(literal, dtype) });
  }

  full(literal: Literal, { dtype, shape }: TensorType): Value {
    return this.scalar(literal, dtype).expand(shape);
  }

  /** A tensor with the `elements`, in row-major order. */
  constant(elements: readonly Literal[], { dtype, shape }: TensorType): Value {
    const texts = elements.map((element) => literalText(element, dtype)).join(', ');
    const type = { dtype, shape: shape.length === 0 ? [] : [product(shape)] };
    const value = `dense<${elements.length > 1 ? `[${texts}]` : texts}> : ${typeText(type)}`;
    return this.emit('constant', [], type, { value }).reshape(shape);
  }

  /** Each element's position along `axis`. */
  iota(shape: Shape, axis: number, dtype: DType = 'int64'): Value {
    if (shape.length === 0) return this.scalar(0, dtype);
    return this.emit('iota', [], { dtype, shape }, { iota_dimension: integer(axis) });
  }

  /** The text of a region that takes scalars of `dtypes`. */
  region(dtypes: readonly DType[], body: (...scalars: Value[]) => Value | Value[]): string {
    const inner = new Builder(`${this.prefix}r`);
    const scalars = dtypes.map((dtype) => inner.parameter({ dtype, shape: [] }));
    const head = scalars.map((scalar) => `${scalar.name}: ${typeText(scalar)}`).join(', ');
    return `{ ^bb0(${head}): ${inner.print([body(...scalars)].flat(), 'stablehlo.return').join(' ')} }`;
  }

  /** The names of the operations and parameters that `results` depend on. */
  needs(results: readonly Value[]): Set<string> {
    const needed = new Set(results.map(operationOf));
    for (const name of needed) {
      for (const operand of this.#operations.get(name)?.operands ?? []) needed.add(operationOf(operand));
    }
    return needed;
  }

  /** The lines that compute `results`, and hand them to `terminator`. */
  print(results: readonly Value[], terminator: string): string[] {
    const needed = this.needs(results);
    const lines = [...this.#operations].filter(([name]) => needed.has(name)).map(([, { text }]) => text);
    const names = results.map(({ name }) => name).join(', ');
    return [...lines, `"${terminator}"(${names}) : (${results.map(typeText).join(', ')}) -> ()`];
  }
}
