// A checkpoint of the moment at which training failed.
import path from 'node:path';
import { bindArguments, required, type Arguments } from '../../common/arguments';
import { escapePattern } from '../../common/names';
import { Callback, type CheckpointCallback, type LightningModule } from '../../core';
import type { TrainerFn, TrainerView } from '../../core';
import type { CheckpointFinder } from '../../core/callback';
import { joinLocation } from '../../storage';
import { saveUnderFixedName } from './claims';
import { checkRelative } from './filename';
import { canSaveAfterError, checkFolder, resolveFolder } from './files';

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
  /** The file. It gets a version if a run beside this one has written it first. */
  ckptPath: string;
  private readonly filename: string;
  private startedAt = Infinity;
  private hasStarted = false;

  constructor(...args: Arguments<OnExceptionCheckpointOptions, ['dirpath', 'filename']>) {
    super();
    const call = `new ${new.target.name}`;
    const defaults = { dirpath: required, filename: 'on_exception' };
    const { dirpath, filename } = bindArguments<OnExceptionCheckpointOptions>(call, args, defaults);
    checkRelative(call, filename);
    this.dirpath = resolveFolder(call, dirpath);
    this.filename = filename;
    this.ckptPath = joinLocation(this.dirpath, `${filename}.ckpt`);
  }

  /** @internal */
  get fixedPaths(): string[] {
    return [this.ckptPath];
  }

  /** @internal */
  findOwnFiles(stored: CheckpointFinder, folder: string): Promise<string[]> {
    const name = path.posix.normalize(this.filename);
    return stored.find(
      folder,
      new RegExp(`^${escapePattern(name)}(-v\\d+)?\\.ckpt$`),
      name.split('/').length,
    );
  }

  /** @internal */
  override async setup(trainer: TrainerView, _module: LightningModule, stage: TrainerFn): Promise<void> {
    this.startedAt = Date.now();
    if (stage === 'fit') await checkFolder(this, trainer, this.dirpath);
  }

  override onTrainStart(): void {
    this.hasStarted = true;
  }

  override async onException(trainer: TrainerView): Promise<void> {
    if (!this.hasStarted || !canSaveAfterError(this, trainer)) return;
    this.ckptPath = await saveUnderFixedName(
      trainer,
      joinLocation(this.dirpath, this.filename),
      this.startedAt,
    );
  }

  override teardown(): void {
    this.hasStarted = false;
  }
}
