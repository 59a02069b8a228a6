// The default `predictStep`, and what it says when a module needs one of its own.
import { types } from 'node:util';
import { MisconfigurationError } from '../common/errors';
import { describe, isArray, isPlainObject } from '../common/values';
import { Module } from '../nn/module';
import { Tensor } from '../tensor';

/** `module.forward(batch)`. A `forward` that wants one tensor fails with a TypeError, which is explained. */
export function forwardWholeBatch(module: Module, batch: unknown): unknown {
  try {
    return module.forward(batch);
  } catch (error) {
    const { name } = module.constructor;
    if (module.forward === Module.prototype.forward) {
      throw new MisconfigurationError(
        `${name} has neither predictStep nor forward. Define one of them to predict.`,
      );
    }
    const example = exampleFor(batch);
    if (!example || !types.isNativeError(error) || error.name !== 'TypeError') throw error;
    throw new TypeError(
      `${name} has no predictStep, so forward was given the whole batch, ${describe(batch)}. If it takes only the ` +
        `inputs, define ${example} or predict on data without targets. It failed with: ${error.message}`,
      { cause: error },
    );
  }
}

/** A `predictStep` that picks the first tensor out of `batch`, if that is an array or object of fields. */
function exampleFor(batch: unknown): string | undefined {
  const fields = isArray(batch) || isPlainObject(batch) ? Object.entries(batch) : [];
  const [key] = fields.find(([, field]) => field instanceof Tensor) ?? [];
  if (key === undefined) return undefined;
  return `predictStep(batch) { return this.forward(batch[${isArray(batch) ? key : describe(key)}]); }`;
}
