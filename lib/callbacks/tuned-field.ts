// Where a module or a data module keeps a value that a finder tunes.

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
      set: (value) => holders.forEach((holder) => Reflect.set(holder, name, value)),
    };
  }
  return undefined;
}
