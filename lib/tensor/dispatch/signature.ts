// One overload of an operator: matches a call's arguments to its parameters, and lifts its results.
import { camelCase } from '../../common/names';
import { isArray } from '../../common/values';
import { dtypeOfCode } from '../dtype';
import type { Handle, NativeOverload, NativeScalar, SchemaEntry } from '../native';
import { defaultGenerator, generatorForDraw } from '../random';
import { fromNativeScalar } from '../scalar';
import { adopt, adoptOrNull, Tensor } from '../tensor';
import { lowering, type Lower } from './lowering';
import { isFactory, isOut, isSpreadable, nameOf, numpyNames, positionalOf } from './schema';

/** A call, with its named arguments split off. */
export interface Call {
  receiver: Tensor | undefined;
  positional: readonly unknown[];
  named: Record<string, unknown> | undefined;
}

function lift(type: string, value: unknown): unknown {
  if (type === 'Tensor') return adoptOrNull(value as Handle | null);
  if (type === 'Tensor[]') return Array.from(value as Handle[], adopt);
  if (type === 'ScalarType') return dtypeOfCode(value as number);
  return type === 'Scalar' ? fromNativeScalar(value as NativeScalar) : value;
}

/** Binds calls to one overload. */
export class Signature {
  readonly parameters: readonly SchemaEntry[];
  /** Every name that a caller may use. */
  readonly names: readonly string[];

  readonly #lower: Lower[];
  readonly #indexByName = new Map<string, number>();
  /** Indices into `parameters`. */
  readonly #positional: number[];
  readonly #outs: number[];
  readonly #written: number[];
  readonly #receiver: number;
  readonly #generator: number;
  readonly #device: number;
  readonly #spreadable: boolean;
  readonly #fields: string[];

  constructor(
    readonly overload: NativeOverload,
    asMethod: boolean,
    numbersAsTensors: boolean,
  ) {
    const parameters = (this.parameters = overload.parameters);
    const indicesOf = (test: (parameter: SchemaEntry) => boolean): number[] =>
      parameters.flatMap((parameter, index) => (test(parameter) ? [index] : []));
    const positional = positionalOf(overload, asMethod);

    this.#lower = parameters.map((parameter) => lowering(parameter, numbersAsTensors));
    this.#positional = indicesOf((parameter) => positional.includes(parameter));
    this.#outs = indicesOf(isOut);
    const written = indicesOf((parameter) => parameter.written);
    this.#written = this.#outs.length > 0 ? this.#outs : written;
    this.#receiver = asMethod ? parameters.findIndex(({ name }) => name === 'self') : -1;
    this.#generator = parameters.findIndex(({ type }) => type === 'Generator');
    this.#device = parameters.findIndex(({ type }) => type === 'Device');
    this.#spreadable = isSpreadable(positional);
    this.#fields = overload.results.map(({ name }) => camelCase(name));

    for (const index of indicesOf((parameter) => !isOut(parameter))) {
      if (index !== this.#receiver) this.#indexByName.set(nameOf(parameters[index]), index);
    }
    const extras = [this.#outs.length > 0 && 'out', isFactory(overload) && 'requiresGrad'];
    this.names = [...this.#indexByName.keys(), ...extras.filter((name) => name !== false)];
    parameters.forEach(
      ({ name }, index) => numpyNames[name] && this.#indexByName.set(numpyNames[name], index),
    );
  }

  /** Whether the overload can draw from a given generator. */
  get takesGenerator(): boolean {
    return this.#generator >= 0;
  }

  /** The call's arguments in the schema's order, or `undefined` if their number or names do not fit. */
  arrange({ receiver, positional, named }: Call): unknown[] | undefined {
    const values = new Array<unknown>(this.parameters.length);
    if (receiver) values[this.#receiver] = receiver;
    if (this.#spreadable && positional.length > 0 && positional[0] != null && !isArray(positional[0])) {
      values[this.#positional[0]] = positional;
    } else {
      if (positional.length > this.#positional.length) return undefined;
      for (let i = 0; i < positional.length; i++) values[this.#positional[i]] = positional[i];
    }
    if (named && !this.#arrangeNamed(named, values)) return undefined;

    if (this.overload.random || this.takesGenerator) this.#prepareDraw(values);
    return values;
  }

  #prepareDraw(values: unknown[]): void {
    const device = values[this.#device] ?? values.find((value) => value instanceof Tensor)?.device;
    if (!this.takesGenerator) generatorForDraw(device, defaultGenerator);
    else values[this.#generator] = generatorForDraw(device, values[this.#generator] ?? null);
  }

  #arrangeNamed(named: Record<string, unknown>, values: unknown[]): boolean {
    for (const name in named) {
      const value = named[name];
      if (value === undefined) continue;
      const index = this.#indexByName.get(name);
      if (index !== undefined) {
        if (values[index] !== undefined) return false;
        values[index] = value;
      } else if (!this.names.includes(name)) {
        return false;
      } else if (name === 'out') {
        const outs = this.#outs.length > 1 && isArray(value) ? value : [value];
        if (outs.length !== this.#outs.length) return false;
        this.#outs.forEach((place, i) => (values[place] = outs[i]));
      }
    }
    return true;
  }

  /** Whether `value` can be passed for the parameter at `index`. */
  accepts(index: number, value: unknown): boolean {
    const { optional, default: fallback } = this.parameters[index];
    if (value === undefined) return fallback !== undefined;
    return value === null ? optional : this.#lower[index](value, true) !== undefined;
  }

  /** Arranged values as the addon takes them, or `undefined` if one is missing or of the wrong type. */
  lower(values: readonly unknown[], lenient: boolean): unknown[] | undefined {
    const lowered = new Array<unknown>(values.length);
    for (let i = 0; i < values.length; i++) {
      const value = values[i];
      const parameter = this.parameters[i];
      if (value === undefined && parameter.default !== undefined) continue;
      // An explicit `undefined` stands for null, but a parameter without a default cannot be left out.
      if (value == null && parameter.optional && i in values) lowered[i] = null;
      else if ((lowered[i] = this.#lower[i](value, lenient)) === undefined) return undefined;
    }
    return lowered;
  }

  /** Turns the addon's result into tensors and values. What was written in place is the caller's own object. */
  lift(result: unknown, values: readonly unknown[]): unknown {
    const { results } = this.overload;
    if (results.length === 0) return undefined;
    if (results.length === 1)
      return results[0].written ? values[this.#written[0]] : lift(results[0].type, result);

    const items = Array.from(results, ({ type, written }, i) =>
      written ? values[this.#written[i]] : lift(type, (result as unknown[])[i]),
    );
    this.#fields.forEach((name, i) => name && Object.defineProperty(items, name, { value: items[i] }));
    return items;
  }
}
