// Warns of what JavaScript lets pass and a run would ignore: a misspelt hook, a layer that is in no module's care.
import { types } from 'node:util';
import { camelCase } from '../common/names';
import { isPlainObject } from '../common/values';
import { warn } from '../common/warn';
import { Module } from '../nn/module';
import { Parameter } from '../tensor';
import type { Owner } from './hooks';

const HOOK_NAMES = [
  /^on(Fit|Train|Validation|Test|Predict|SanityCheck|Before|After|Save|Load|Exception)/,
  /^(training|validation|test|predict)(Step|StepEnd|EpochEnd)$/,
  /^(train|val|test|predict)Dataloader$/,
  /^configure(Optimizers|Model|Callbacks|GradientClipping)$/,
  /^(prepareData|transferBatchToDevice|optimizerStep|optimizerZeroGrad|lrSchedulerStep)$/,
];

const SETTINGS = ['automatic_optimization', 'truncated_bptt_steps', 'example_input_array', 'strict_loading'];

/** A container is searched this far, because a longer one is data. */
const MAX_ITEMS = 256;

/** Warns of each hook or setting of `owner` that is in Python's spelling, or has `DataLoader` for `Dataloader`. */
export function warnOfMisspeltHooks(owner: Owner): void {
  for (const name of SETTINGS.filter((each) => each in owner)) {
    warn(`${owner.constructor.name}.${name} is never read by the Trainer. Rename it to ${camelCase(name)}.`);
  }
  for (let holder: unknown = owner; holder !== null; holder = Object.getPrototypeOf(holder)) {
    for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      const hook = camelCase(name).replace(/DataLoader$/, 'Dataloader');
      if (hook === name || typeof value !== 'function' || !HOOK_NAMES.some((each) => each.test(hook)))
        continue;
      if (Object.hasOwn(holder as object, hook)) continue;
      warn(`${owner.constructor.name}.${name} is never called by the Trainer. Rename it to ${hook}.`);
    }
  }
}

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
