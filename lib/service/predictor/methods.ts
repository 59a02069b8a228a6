// The methods of the model that a Predictor serves, and how the samples of each become a batch.
import { checkChoice, checkOptions } from '../../common/arguments';
import { checkRange } from '../../common/ranges';
import { map } from '../../common/tree';
import { describe, isArray, isPlainObject } from '../../common/values';
import { LightningModule } from '../../core';
import type { PerField } from '../../data/collate';
import type { Module } from '../../nn/module';
import { dtypes as allDtypes, type DType } from '../../tensor';

/** How the samples for a method become a batch. */
export interface PredictorCollation<Input = never> {
  /** The dtype of each field of a sample, as in `'int64'` or `{ tokens: 'int64' }`. */
  dtypes?: PerField<DType>;
  /** The value with which each field of sequences is padded, so that different lengths share a batch. */
  padding?: PerField<number>;
  /** Joins samples into a batch, in place of the default collation. It runs on the caller's thread. */
  collateFn?: ((samples: Input[]) => unknown) | null;
}

/** A method that `predict` calls. */
export interface ServedMethod extends PredictorCollation {
  /** `null` stands for the model's default: see {@link defaultMethodOf}. */
  name: string | null;
}

/** The method that `predict` calls unless it is told another. */
export function defaultMethodOf(model: Module): 'predictStep' | 'forward' {
  return model instanceof LightningModule ? 'predictStep' : 'forward';
}

function checkFields<T>(setting: PerField<T>, check: (leaf: unknown) => void): PerField<T> {
  map(setting, (leaf) => leaf == null || check(leaf));
  return setting;
}

/** Checks the collation of the method `name`. */
export function checkMethod(call: string, name: string | null, given: PredictorCollation): ServedMethod {
  const { dtypes = null, padding = null, collateFn = null } = given;
  if (collateFn !== null && typeof collateFn !== 'function')
    throw new TypeError(
      `${call}: collateFn must be a function of the samples, received ${describe(collateFn)}.`,
    );
  if (collateFn && (dtypes ?? padding) !== null) {
    throw new TypeError(
      `${call}: dtypes and padding do not go with a collateFn, which can pass them to defaultCollate.`,
    );
  }
  return {
    name,
    dtypes: checkFields(dtypes, (leaf) => checkChoice(call, 'dtype', leaf, allDtypes)),
    padding: checkFields(padding, (leaf) => checkRange(call, 'padding', leaf, -Infinity)),
    collateFn,
  };
}

/** Checks the option `methods`. Those that it only names are collated as `defaultMethod` is. */
export function checkMethods(
  call: string,
  given: unknown,
  defaultMethod: ServedMethod,
): Map<string, ServedMethod> {
  if (isArray(given) && given.every((name) => typeof name === 'string'))
    return new Map(given.map((name) => [name, { ...defaultMethod, name }]));
  if (!isPlainObject(given) || !Object.values(given).every(isPlainObject)) {
    throw new TypeError(
      `${call}: methods must be an array of names, or an object such as { embed: { dtypes: 'int64' } }, received ${describe(given)}.`,
    );
  }
  return new Map(
    Object.entries(given as Record<string, PredictorCollation>).map(([name, collation]) => {
      checkOptions(call, collation, ['dtypes', 'padding', 'collateFn']);
      return [name, checkMethod(call, name, collation)];
    }),
  );
}

/** Throws unless `model` has each of the methods that are served. */
export function checkHasMethods(call: string, model: Module, names: Iterable<string>): void {
  for (const name of names) {
    if (typeof Reflect.get(model, name) === 'function') continue;
    throw new TypeError(
      `${call}: methods names '${name}', which is not a method of ${model.constructor.name}.`,
    );
  }
}
