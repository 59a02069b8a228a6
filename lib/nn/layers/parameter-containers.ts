// Containers of parameters. A plain tensor that is put in one becomes a parameter.
import { describe } from '../../common/values';
import { backendOf, Parameter, Tensor } from '../../tensor';
import type { Module } from '../module';
import { DictContainer, ListContainer, type Entries } from './container';

function toParameter(container: Module, value: unknown): Parameter {
  if (value instanceof Parameter) return value;
  if (value instanceof Tensor) return new Parameter(value);
  throw new TypeError(`${container.constructor.name}: expected a tensor, received ${describe(value)}.`);
}

function printParameters(container: Module): string {
  const lines = container
    .namedParameters({ removeDuplicate: false })
    .map(([key, { dtype, shape, device }]) => {
      const place = backendOf(device).hasStreams ? ` (${device})` : '';
      return `  (${key}): Parameter containing: [torch.${dtype} of size ${shape.join('x')}${place}]`;
    });
  return lines.join('\n');
}

/** A list of parameters. A plain array in a field does the same job; this one is a module itself. */
export class ParameterList extends ListContainer<Parameter> {
  constructor(values: Iterable<Tensor> | null = null) {
    super();
    this._push(values ?? []);
  }

  protected _holds(value: unknown): value is Parameter {
    return value instanceof Parameter;
  }

  protected _admit(value: unknown): Parameter {
    return toParameter(this, value);
  }

  /** Adds `value` at the end. */
  append(value: Tensor): this {
    return this._push([value]);
  }

  /** Adds `values` at the end. */
  extend(values: Iterable<Tensor>): this {
    return this._push(values);
  }

  override extraRepr(): string {
    return printParameters(this);
  }
}

/** Parameters by name, in the order given. */
export class ParameterDict extends DictContainer<Parameter> {
  constructor(parameters: Entries<Tensor> | null = null) {
    super();
    this._putAll(parameters ?? []);
  }

  protected _holds(value: unknown): value is Parameter {
    return value instanceof Parameter;
  }

  protected _admit(value: unknown): Parameter {
    return toParameter(this, value);
  }

  override extraRepr(): string {
    return printParameters(this);
  }
}
