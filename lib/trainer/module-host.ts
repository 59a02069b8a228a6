// What stands behind a module's `log`, `optimizers`, `manualBackward` and `clipGradients`.
import { checkChoice } from '../common/arguments';
import { MisconfigurationError } from '../common/errors';
import type { ModuleHost } from '../core/trainer-view';
import type { Context } from './context';

/** The services that the Trainer of `context` gives its module. */
export function hostOf(context: Context): ModuleHost {
  const { trainer, logbook, optimization } = context;
  return {
    trainer,
    log: (name, value, options) => logbook.log(name, value, options),
    steppingOptimizers: () => trainer.optimizers.map((_, index) => optimization.stepping[index]),
    manualBackward(loss, options) {
      if (context.module.automaticOptimization) {
        throw new MisconfigurationError(
          'manualBackward: set automaticOptimization = false in the module to use it.',
        );
      }
      optimization.backward(loss, true, options);
    },
    clipGradients(optimizer, value, algorithm) {
      const own = trainer.optimizers[optimization.stepping.indexOf(optimizer)] ?? optimizer;
      optimization.clip(own, value, checkChoice('clipGradients', 'algorithm', algorithm, ['norm', 'value']));
    },
  };
}
