// Remembers which overload each kind of call has matched, so that those before it are not tried again.
import { isArray } from '../../common/values';
import { Tensor } from '../tensor';
import type { Call } from './signature';

/** Values of one kind fit the same parameters, as long as a 0-d tensor does not stand for a number. */
type Kind = 'Tensor' | 'int' | 'float' | 'bool' | 'Tensor[]' | 'int[]';

function kindOf(value: unknown): Kind | undefined {
  if (value instanceof Tensor) return 'Tensor';
  if (typeof value === 'number') return Number.isSafeInteger(value) ? 'int' : 'float';
  if (typeof value === 'boolean') return 'bool';
  if (!isArray(value) || value.length === 0) return undefined;
  const holdsTensors = value[0] instanceof Tensor;
  // Unlike `every`, this stops at the first hole of a sparse array.
  for (const item of value) {
    if (holdsTensors ? !(item instanceof Tensor) : !Number.isSafeInteger(item)) return undefined;
  }
  return holdsTensors ? 'Tensor[]' : 'int[]';
}

/** A tree with a level for each argument's kind and name. It grows only with calls that have matched. */
export class Choices {
  readonly #byKind = new Map<string, Choices>();
  readonly #byName = new Map<string, Choices>();
  #index = 0;

  /** The first overload that `call` may match. */
  first(call: Call): number {
    const found = this.#find(call, false);
    return found ? found.#index : 0;
  }

  /** Notes that `call` matched no overload before the one at `index`. */
  remember(call: Call, index: number): void {
    const found = this.#find(call, true);
    if (found) found.#index = index;
  }

  #find({ positional, named }: Call, grows: boolean): Choices | undefined {
    let node = this as Choices | undefined;
    for (const value of positional) node &&= follow(node.#byKind, kindOf(value), grows);
    for (const name in named) {
      // Whether a list of outputs fits depends on its length.
      node &&= name === 'out' ? undefined : follow(node.#byName, name, grows);
      node &&= follow(node.#byKind, kindOf(named[name]), grows);
    }
    return node;
  }
}

function follow(
  branches: Map<string, Choices>,
  key: string | undefined,
  grows: boolean,
): Choices | undefined {
  if (key === undefined) return undefined;
  if (grows && !branches.has(key)) branches.set(key, new Choices());
  return branches.get(key);
}
