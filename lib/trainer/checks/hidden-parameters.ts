// Warns of what JavaScript lets pass and a run would ignore: a layer that is in no module's care.
import { types } from 'node:util';
import { isPlainObject } from '../../common/values';
import { warn } from '../../common/warn';
import { Module } from '../../nn/module';
import { Parameter } from '../../tensor';

/** A container is searched this far, because a longer one is data. */
const MAX_ITEMS = 256;

/** Warns of each plain object or Map in the fields of `root`'s modules that hides parameters from it. */
export function warnOfHiddenParameters(root: Module): void {
  const known = new Set<unknown>(root.parameters());
  const isHidden = (item: unknown): boolean =>
    (item instanceof Module ? item.parameters() : [item]).some(
      (each) => each instanceof Parameter && each.requiresGrad && !known.has(each),
    );
  for (const module of root.modules()) {
    for (const [field, value] of Object.entries(module)) {
      if (field === 'hparams' || !itemsOf(value).some(isHidden)) continue;
      warn(
        `${module.constructor.name}.${field} holds parameters that will not be trained, moved or saved, because ` +
          'objects and Maps are not searched. Make it an nn.ModuleDict or nn.ParameterDict.',
      );
    }
  }
}

function itemsOf(value: unknown): unknown[] {
  if (types.isMap(value)) return value.size <= MAX_ITEMS ? [...value.values()] : [];
  return isPlainObject(value) ? Object.values(value).slice(0, MAX_ITEMS) : [];
}
