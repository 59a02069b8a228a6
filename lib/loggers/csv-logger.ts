// Logs to `metrics.csv` and `hparams.yaml`, in Lightning's layout.
import { bindArguments, required, type Arguments } from '../common/arguments';
import { describe } from '../common/values';
import { defineTravel } from '../serialization';
import { isUrl, resolveLocation } from '../storage';
import { BackgroundWriter } from './background-writer';
import { CsvFile, CsvObject, type Row } from './csv-file';
import { FolderLogger, type FolderLoggerOptions } from './folder-logger';
import { checkStep, metricEntries, type MetricValue } from './values';

/** The options of {@link CSVLogger}. */
export interface CSVLoggerOptions extends FolderLoggerOptions {
  /** How many rows may wait for `save`, which a Trainer calls after each; 100 by default. */
  flushLogsEveryNSteps?: number;
}

/**
 * Writes one row for each logged step to `<logDir>/metrics.csv`, with a column for each metric.
 * A run that is given the version of an earlier one adds to its table.
 *
 * @example
 * new Trainer({ logger: new CSVLogger('logs', { name: 'mnist' }) });
 */
export class CSVLogger extends FolderLogger {
  private readonly flushLogsEveryNSteps: number;
  private rowCount = 0;
  private writer: BackgroundWriter<Row> | undefined;

  static {
    defineTravel(this, { staysBehind: ['writer'] });
  }

  constructor(
    ...args: Arguments<CSVLoggerOptions, ['saveDir', 'name', 'version', 'prefix', 'flushLogsEveryNSteps']>
  ) {
    const defaults = {
      saveDir: required,
      name: 'lightning_logs',
      version: null,
      prefix: '',
      flushLogsEveryNSteps: 100,
    };
    const options = bindArguments<CSVLoggerOptions>('CSVLogger', args, defaults);
    super('CSVLogger', options);
    this.flushLogsEveryNSteps = options.flushLogsEveryNSteps;
    if (!(this.flushLogsEveryNSteps >= 1)) {
      throw new RangeError(
        `CSVLogger: flushLogsEveryNSteps must be 1 or more, received ${describe(this.flushLogsEveryNSteps)}.`,
      );
    }
  }

  /** Adds a row. Without a `step`, rows are numbered as they come. */
  logMetrics(metrics: Readonly<Record<string, MetricValue>>, step = this.rowCount): void {
    const call = 'CSVLogger.logMetrics';
    const row = new Map(metricEntries(call, metrics, this.prefix)).set('step', checkStep(call, step));
    if (this.isSilent) return;
    const writer = (this.writer ??= this.open());
    this.rowCount++;
    if (writer.add(row) >= this.flushLogsEveryNSteps) void writer.save();
  }

  logHyperparams(params: Readonly<Record<string, unknown>>): Promise<void> {
    return this.saveHyperparams(params);
  }

  override async save(): Promise<void> {
    await this.writer?.save();
    await super.save();
  }

  override async finalize(_status?: string): Promise<void> {
    await this.save();
    await this.writer?.flush();
    // Another logger or process may add to the file before the next run.
    this.writer = undefined;
  }

  private open(): BackgroundWriter<Row> {
    this.ensureSetup();
    const file = resolveLocation(this.logDir, 'metrics.csv');
    const table = isUrl(file) ? new CsvObject(file) : new CsvFile(file);
    return new BackgroundWriter(file, (rows) => table.append(rows));
  }
}
