// Carries out `fulmen fit`, `validate`, `test` or `predict`. Under `ddp` every rank runs this, and rank 0 reports.
import { warn } from '../../common/warn';
import type { Checkpoint, LightningDataModule, LightningModule, State, TrainerFn } from '../../core';
import { checkCheckpoint } from '../../core/checkpoint';
import { formatYaml } from '../../serialization';
import { readTorchFile } from '../../serialization/load';
import { statFile } from '../../storage';
import { wasLaunched } from '../../strategies/processes/children';
import { forEachTensor } from '../../tensor';
import { seedEverything, type Trainer } from '../../trainer';
import type { Config } from '../config/read';
import { statusAfter, UsageError } from '../exit';
import { expandHome, planRun } from './build';
import { UserModule } from './classes';
import { checkOutput, SaveConfig, writePredictions, writeResult } from './outputs';

/** What the command line asks for. */
export interface Request {
  fn: TrainerFn;
  module: string;
  config: Config;
  printConfig: boolean;
  output: string | undefined;
}

/** What the Trainer's method is called with. */
interface Call {
  trainer: Trainer;
  model: LightningModule;
  options: { datamodule?: LightningDataModule; ckptPath?: string | null; signal: AbortSignal };
}

/** Builds what `request` describes and runs it. A run that a signal stops sets the exit status. */
export async function run(request: Request): Promise<void> {
  const { fn, config, output } = request;
  if (output !== undefined) await checkOutput(fn, output);
  // Seed before the import, because the user's module may draw random data as it loads.
  const { seedEverything: seed, ...rest } = config;
  const chosen = seed !== false && seedEverything(typeof seed === 'number' ? seed : undefined);
  const plan = await planRun(await UserModule.import(request.module), config);
  const resolved = formatYaml({ seedEverything: chosen, ...rest });
  if (request.printConfig) return console.log(resolved.trimEnd());

  const ckptPath = expandHome(config.ckptPath);
  const trainer = plan.trainer(new SaveConfig(resolved));
  const saved = await savedHyperparameters(ckptPath, config);
  const [model, datamodule] = [plan.model(saved.model), plan.datamodule(saved.data)];
  if (fn !== 'fit' && ckptPath == null && trainer.isGlobalZero) {
    warn(`fulmen ${fn}: there is no --ckpt-path, so the model has the weights that it was built with.`);
  }

  const signal = abortOnSignals();
  try {
    const isFinished = await call(request, { trainer, model, options: { datamodule, ckptPath, signal } });
    if (isFinished) return;
  } catch (error) {
    if (!signal.aborted || (fn === 'fit' && error !== signal.reason)) throw error;
    if (trainer.isGlobalZero) console.error(`fulmen ${fn}: stopped, with no result.`);
  }
  // A rank that Fulmen started exits with 0, because its parent would take any other status for a failure.
  if (!wasLaunched())
    process.exitCode = statusAfter((signal.reason as Stop | undefined)?.signal ?? 'SIGTERM');
}

/** Calls the Trainer and writes what it gives. Resolves to whether the run reached its end. */
async function call({ fn, config, output }: Request, { trainer, model, options }: Call): Promise<boolean> {
  if (fn === 'predict') {
    const returnPredictions = output !== undefined || (config.returnPredictions ?? true);
    const outputs = await trainer.predict(model, { ...options, returnPredictions });
    if (!returnPredictions || !trainer.isGlobalZero) return true;
    console.log(`Predictions: ${await writePredictions(trainer, outputs, output)}`);
    return true;
  }
  const result =
    fn === 'fit'
      ? await trainer.fit(model, options)
      : await trainer[fn](model, { ...options, verbose: config.verbose ?? true });
  if (trainer.isGlobalZero && output !== undefined) await writeResult(fn, output, result);
  if (Array.isArray(result)) return true;
  const { status, steps, checkpointPath } = result;
  const where = checkpointPath ? ` Checkpoint: ${checkpointPath}` : '';
  if (trainer.isGlobalZero)
    console.log(`${status === 'finished' ? 'Finished' : 'Stopped'} at step ${steps}.${where}`);
  return status === 'finished';
}

/** Why a run was aborted. */
class Stop extends Error {
  constructor(readonly signal: NodeJS.Signals) {
    super(`The process received ${signal}.`);
  }
}

/** Each listener fires once, so a second Ctrl-C ends the process at once. */
function abortOnSignals(): AbortSignal {
  const controller = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM'] as const)
    process.once(name, () => controller.abort(new Stop(name)));
  return controller.signal;
}

/** The constructors' arguments in the checkpoint, so that a model can be tested with no config. */
async function savedHyperparameters(
  ckptPath: Config['ckptPath'],
  config: Config,
): Promise<Record<'model' | 'data', State>> {
  const none = { model: {}, data: {} };
  if (ckptPath == null || ['last', 'best', 'hpc'].includes(ckptPath)) return none;
  let checkpoint: Checkpoint;
  try {
    if (!(await statFile(ckptPath))) throw new UsageError(`there is no checkpoint file '${ckptPath}'.`);
    checkpoint = checkCheckpoint('fulmen', ckptPath, (await readTorchFile(ckptPath, () => 'cpu')).value);
  } catch (error) {
    // One of the plugins may be a CheckpointIO that can read it.
    if (config.trainer?.plugins) return none;
    throw error;
  }
  forEachTensor([checkpoint.state_dict, checkpoint.optimizer_states], (tensor) => tensor.dispose());
  // LightningCLI adds these two to what it saves.
  const own = ({ _class_path, _instantiator, ...hparams }: State = {}): State => hparams;
  return { model: own(checkpoint.hyper_parameters), data: own(checkpoint.datamodule_hyper_parameters) };
}
