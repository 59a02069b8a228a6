// Warns of what JavaScript lets pass and a run would ignore: a layer that is in no module's care.
import { warn } from '../../common/warn';
import { findInFields, isModule } from '../../nn/members';
import type { Module } from '../../nn/module';
import { Parameter } from '../../tensor';

const canTrain = (value: object): value is Module | Parameter =>
  value instanceof Parameter || isModule(value);

/** Warns of each plain object or Map in the fields of `root`'s modules that hides parameters from it. */
export function warnOfHiddenParameters(root: Module): void {
  const known = new Set<unknown>([...root.parameters(), ...root.modules()]);
  const isHidden = (value: Module | Parameter): boolean =>
    !known.has(value) &&
    (isModule(value) ? value.parameters() : [value]).some((each) => each.requiresGrad && !known.has(each));
  for (const module of root.modules()) {
    const hiding = findInFields(module, canTrain).filter(({ value }) => isHidden(value));
    for (const field of new Set(hiding.map(({ key }) => key.split('.')[0]))) {
      if (field === 'hparams') continue;
      warn(
        `${module.constructor.name}.${field} holds parameters that will not be trained, moved or saved, because ` +
          'objects and Maps are not searched. Make it an nn.ModuleDict or nn.ParameterDict.',
      );
    }
  }
}
