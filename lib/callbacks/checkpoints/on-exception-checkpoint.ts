// A checkpoint of the moment at which training failed.
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { Callback, type CheckpointCallback, type TrainerView } from '../../core';
import { checkRelative } from './filename';
import { canSaveAfterError, inFolder, resolveFolder } from './files';

/** Options of {@link OnExceptionCheckpoint}. */
export interface OnExceptionCheckpointOptions {
  dirpath: string;
  /** Without the extension. Default: `'on_exception'`. */
  filename?: string;
}

/**
 * Saves a checkpoint when training throws. An error before training starts saves nothing, so that a resume
 * that fails does not overwrite the file that it started from.
 */
export class OnExceptionCheckpoint extends Callback implements CheckpointCallback {
  override readonly role = 'checkpoint';
  /** The folder. */
  readonly dirpath: string;
  /** The file. */
  readonly ckptPath: string;
  private hasStarted = false;

  constructor(...args: Arguments<OnExceptionCheckpointOptions, ['dirpath', 'filename']>) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = { dirpath: required, filename: 'on_exception' };
    const { dirpath, filename } = bindArguments<OnExceptionCheckpointOptions>(call, args, defaults);
    checkRelative(call, filename);
    this.dirpath = resolveFolder(call, dirpath);
    this.ckptPath = inFolder(this.dirpath, `${filename}.ckpt`);
  }

  override onTrainStart(): void {
    this.hasStarted = true;
  }

  override async onException(trainer: TrainerView): Promise<void> {
    if (this.hasStarted && canSaveAfterError(this, trainer)) await trainer.saveCheckpoint(this.ckptPath);
  }

  override teardown(): void {
    this.hasStarted = false;
  }
}
