// Logs to TensorBoard's event files, in Lightning's layout.
import { bindArguments, checkPlaceholders, required, type Arguments } from '../../common/arguments';
import { defineTravel } from '../../serialization';
import { joinLocation } from '../../storage';
import { checkFolderName, FolderLogger, type FolderLoggerOptions } from '../folder-logger';
import { metricEntries, type MetricValue } from '../values';
import { SummaryWriter } from './summary-writer';

/** The options of {@link TensorBoardLogger}. */
export interface TensorBoardLoggerOptions extends FolderLoggerOptions {
  /** Gives hyperparameters that come without metrics the placeholder `hp_metric`; `true` by default. */
  defaultHpMetric?: boolean;
  /** Only `false`: a model has no graph to draw. */
  logGraph?: false;
  /** A folder inside the version's for the logs. */
  subDir?: string | null;
}

/**
 * Writes metrics and hyperparameters for `tensorboard --logdir <saveDir>`. Histograms, images and text go
 * through {@link experiment}.
 *
 * @example
 * const logger = new TensorBoardLogger('logs', { name: 'gan' });
 * logger.experiment.addImage('samples', makeGrid(samples), trainer.globalStep);
 */
export class TensorBoardLogger extends FolderLogger {
  private readonly defaultHpMetric: boolean;
  private readonly subDir: string;
  private writer: SummaryWriter | undefined;

  static {
    defineTravel(this, { staysBehind: ['writer'] });
  }

  constructor(
    ...args: Arguments<
      TensorBoardLoggerOptions,
      ['saveDir', 'name', 'version', 'logGraph', 'defaultHpMetric', 'prefix', 'subDir']
    >
  ) {
    const options = bindArguments<TensorBoardLoggerOptions>('TensorBoardLogger', args, {
      saveDir: required,
      name: 'lightning_logs',
      version: null,
      logGraph: false,
      defaultHpMetric: true,
      prefix: '',
      subDir: null,
    });
    checkPlaceholders('TensorBoardLogger', options, { logGraph: false });
    super('TensorBoardLogger', options);
    this.defaultHpMetric = options.defaultHpMetric;
    this.subDir = checkFolderName('TensorBoardLogger', 'subDir', options.subDir ?? '');
  }

  override get logDir(): string {
    return joinLocation(super.logDir, this.subDir);
  }

  /** The writer of this run's events. On ranks other than 0 it writes nothing, so every rank may call it. */
  get experiment(): SummaryWriter {
    if (this.writer) return this.writer;
    if (this.isSilent) return new SummaryWriter(null);
    this.ensureSetup();
    return (this.writer = new SummaryWriter(this.logDir));
  }

  logMetrics(metrics: Readonly<Record<string, MetricValue>>, step = 0): void {
    for (const [name, value] of metricEntries('TensorBoardLogger.logMetrics', metrics, this.prefix)) {
      this.experiment.addScalar(name, value, step);
    }
  }

  /** `metrics` names the scalars that the HParams tab shows beside `params`, with their first values. */
  async logHyperparams(
    params: Readonly<Record<string, unknown>>,
    metrics: Readonly<Record<string, MetricValue>> = this.defaultHpMetric ? { hp_metric: -1 } : {},
    step = 0,
  ): Promise<void> {
    const entries = metricEntries('TensorBoardLogger.logHyperparams', metrics, this.prefix);
    if (entries.length > 0) this.experiment.addHparams(params, Object.fromEntries(entries), step);
    await this.saveHyperparams(params);
  }

  override async save(): Promise<void> {
    await this.writer?.save();
    await super.save();
  }

  override async finalize(_status?: string): Promise<void> {
    await this.save();
    await this.writer?.flush();
  }
}
