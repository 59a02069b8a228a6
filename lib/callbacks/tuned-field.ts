// Where a module or a data module keeps a value that a finder tunes.
import { MisconfigurationError } from '../common/errors';

/** A field or hyperparameter of one name, in every place that has it. */
export interface TunedField {
  get(): unknown;
  set(value: unknown): void;
}

/** The first of `names` that any of `owners` has, as a field or in its `hparams`. */
export function findField(
  owners: readonly { hparams: object }[],
  names: readonly string[],
): TunedField | undefined {
  for (const name of names) {
    const holders = owners.flatMap((owner) => [owner, owner.hparams]).filter((holder) => name in holder);
    if (holders.length === 0) continue;
    return {
      get: (): unknown => Reflect.get(holders[0], name),
      set(value) {
        // A getter may read another of the holders, so only all of them together can fail.
        if (holders.map((holder) => Reflect.set(holder, name, value)).includes(true)) return;
        throw new MisconfigurationError(
          `'${name}' is read-only, so it cannot be tuned. Make it a field or a hyperparameter.`,
        );
      },
    };
  }
  return undefined;
}
