// Finds a module's ordinary mistakes before anything starts.
import { MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import type { TrainerFn } from '../../core';
import type { HookName } from '../../core/hook-table';
import { defines, type Hooks } from '../hooks';
import type { Feeds } from '../loops/feeds';
import { misspeltHooks, warnOfMisspeltHooks } from '../misspelt-hooks';
import type { Settings } from '../options/settings';

const NEEDS: Record<TrainerFn, [hook: HookName, example: string][]> = {
  fit: [
    ['trainingStep', 'trainingStep(batch) { return loss; }'],
    ['configureOptimizers', 'configureOptimizers() { return new optim.AdamW(this.parameters()); }'],
  ],
  validate: [['validationStep', "validationStep(batch) { this.log('val_loss', loss); }"]],
  test: [['testStep', "testStep(batch) { this.log('test_loss', loss); }"]],
  predict: [['predictStep', 'predictStep(batch) { return this.forward(batch); }']],
};

/** Throws unless the module has what `fn` needs, and its settings agree with the Trainer's. */
export function verifyModule(
  fn: TrainerFn,
  { module, datamodule, callbacks }: Hooks,
  feeds: Feeds,
  settings: Settings,
  isGlobalZero: boolean,
): void {
  const name = module.constructor.name;
  for (const [hook, example] of NEEDS[fn]) {
    if (defines(module, hook)) continue;
    const misspelt = misspeltHooks(module).find((each) => each.hook === hook);
    const advice = misspelt ? `Rename ${misspelt.name} to ${hook}.` : `Define it, as in ${example}`;
    throw new MisconfigurationError(`Trainer.${fn}: ${name} has no ${hook}. ${advice}`);
  }
  if (isGlobalZero) [module, datamodule ?? [], callbacks].flat().forEach(warnOfMisspeltHooks);
  feeds.verify(fn);

  const keys = callbacks.filter((callback) => defines(callback, 'stateDict')).map(({ stateKey }) => stateKey);
  const repeated = keys.find((key, index) => keys.indexOf(key) !== index);
  if (repeated !== undefined) {
    throw new MisconfigurationError(
      `Trainer.${fn}: two callbacks would save their state under '${repeated}'. Remove one, or override stateKey.`,
    );
  }
  if (fn !== 'fit') return;
  if (!module.automaticOptimization && (settings.gradientClipVal || settings.accumulateGradBatches > 1)) {
    throw new MisconfigurationError(
      `Trainer.fit: ${name} optimizes manually, so gradientClipVal and accumulateGradBatches cannot apply. ` +
        'Remove them, and call this.clipGradients or skip optimizer steps in trainingStep.',
    );
  }
  if (feeds.wasGiven('val') && !defines(module, 'validationStep')) {
    warn(`Trainer.fit: validation data was given, but ${name} has no validationStep, so it is not used.`);
  }
}
