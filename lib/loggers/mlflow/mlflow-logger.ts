// Logs to an MLflow tracking server.
import { randomUUID } from 'node:crypto';
import { bindArguments, checkPlaceholders, type Arguments } from '../../common/arguments';
import { describe } from '../../common/values';
import { warn } from '../../common/warn';
import { Logger, type LoggerStatus } from '../../core';
import { defineTravel } from '../../serialization';
import { isRankZero } from '../rank';
import { checkStep, flatten, metricEntries, plainHyperparams, type MetricValue } from '../values';
import { checkId, checkTrackingUri, Client, Outbox } from './parts';
import type { Run } from './run';

/** The options of {@link MLFlowLogger}. */
export interface MLFlowLoggerOptions {
  /** The experiment, which is created if need be; `'lightning_logs'` by default. */
  experimentName?: string;
  /** The name of the new run; by default the server picks one. */
  runName?: string | null;
  /** The server's http or https address; `MLFLOW_TRACKING_URI` by default. */
  trackingUri?: string | null;
  /** Tags of the new run. */
  tags?: Readonly<Record<string, string | number | boolean>> | null;
  /** Only `null`: runs go to a server, never to a folder. */
  saveDir?: null;
  /** Only `false`: checkpoints are not uploaded. */
  logModel?: false;
  /** Goes before each metric's name, with a hyphen. */
  prefix?: string;
  /** Where a new experiment keeps its artifacts. */
  artifactLocation?: string | null;
  /** An existing run to add to. */
  runId?: string | null;
  /** How long one request may take; 10,000 by default. */
  timeoutMs?: number;
  /** How many values may wait for a server that is down, before the oldest are dropped; 100,000 by default. */
  maxQueuedMetrics?: number;
}

/** The longest name and hyperparameter that MLflow takes. */
const MAX_KEY_LENGTH = 250;
const MAX_PARAM_LENGTH = 6000;

/** The first `length` characters of `text`. MLflow counts code points, so an emoji is one and is never split. */
function truncate(text: string, length: number): string {
  return text.length <= length ? text : [...text.slice(0, 2 * length)].slice(0, length).join('');
}

/**
 * Sends metrics and hyperparameters to MLflow over its REST API, in the background. A server that is down
 * costs a warning and bounded memory, never the run, and gets the backlog when it returns.
 *
 * @example
 * new Trainer({ logger: new MLFlowLogger({ experimentName: 'mnist', trackingUri: process.env.TRACKING_SERVER }) });
 */
export class MLFlowLogger extends Logger {
  private readonly run: Run;
  private readonly settings: {
    trackingUri: string;
    prefix: string;
    timeoutMs: number;
    maxQueuedMetrics: number;
  };
  /** Stands for the run's id, in the path of its checkpoints, while the server has not given one. */
  private readonly offlineId = randomUUID().replaceAll('-', '');
  private hasReportedRenaming = false;
  private isStopped = false;
  private outbox: Outbox | undefined;

  static {
    defineTravel(this, { staysBehind: ['outbox'] });
  }

  constructor(
    ...args: Arguments<
      MLFlowLoggerOptions,
      [
        'experimentName',
        'runName',
        'trackingUri',
        'tags',
        'saveDir',
        'logModel',
        'prefix',
        'artifactLocation',
        'runId',
      ]
    >
  ) {
    super();
    const options = bindArguments<MLFlowLoggerOptions>('MLFlowLogger', args, {
      experimentName: 'lightning_logs',
      runName: null,
      trackingUri: null,
      tags: null,
      saveDir: null,
      logModel: false,
      prefix: '',
      artifactLocation: null,
      runId: null,
      timeoutMs: 10_000,
      maxQueuedMetrics: 100_000,
    });
    const {
      experimentName,
      runName,
      trackingUri,
      tags,
      saveDir,
      logModel,
      prefix,
      artifactLocation,
      runId,
      ...limits
    } = options;
    checkPlaceholders('MLFlowLogger', { saveDir, logModel }, { saveDir: null, logModel: false });
    for (const [name, value] of Object.entries(limits)) {
      if (Number.isInteger(value) && value >= 1 && value < 2 ** 31) continue;
      throw new RangeError(
        `MLFlowLogger: ${name} must be a positive whole number, received ${describe(value)}.`,
      );
    }
    this.settings = {
      trackingUri: checkTrackingUri(trackingUri ?? process.env.MLFLOW_TRACKING_URI),
      prefix,
      ...limits,
    };
    this.run = {
      experimentName,
      artifactLocation,
      runName,
      tags: Object.entries(tags ?? {}).map(([key, value]) => ({
        key: this.keyFor(key),
        value: String(value),
      })),
      runId: runId === null ? undefined : checkId(runId),
    };
  }

  /** The experiment's id, once the server has given it. */
  get experimentId(): string | undefined {
    return this.run.experimentId;
  }

  /** The run's id, once the server has given it. */
  get runId(): string | undefined {
    return this.run.runId;
  }

  /** The experiment's id, as in Lightning, or `'mlflow'` until there is one. */
  get name(): string {
    return this.experimentId ?? 'mlflow';
  }

  /** The run's id, or a random one until there is one. */
  get version(): string {
    return this.runId ?? this.offlineId;
  }

  /** Creates the run, or gives up for now at the first request that fails. */
  override setup(): Promise<void> {
    return this.open().send();
  }

  logMetrics(metrics: Readonly<Record<string, MetricValue>>, step = 0): void {
    const call = 'MLFlowLogger.logMetrics';
    const moment = { timestamp: Date.now(), step: checkStep(call, step) };
    const records = metricEntries(call, metrics, this.settings.prefix).map(([name, value]) => {
      return { key: this.keyFor(name), value: Number.isFinite(value) ? value : String(value), ...moment };
    });
    if (!this.isSilent) this.open().addMetrics(records);
  }

  logHyperparams(params: Readonly<Record<string, unknown>>): void {
    const records = flatten(plainHyperparams('MLFlowLogger.logHyperparams', params)).map(([name, value]) => {
      return { key: this.keyFor(name), value: truncate(String(value), MAX_PARAM_LENGTH) };
    });
    if (!this.isSilent) this.open().addParams(records);
  }

  override async finalize(status: LoggerStatus = 'success'): Promise<void> {
    const ending = status !== 'success' ? 'FAILED' : this.isStopped ? 'KILLED' : 'FINISHED';
    this.isStopped = false;
    await this.outbox?.close(ending);
  }

  /** @internal */
  override markStopped(): void {
    this.isStopped = true;
  }

  /** Whether this is a rank other than 0, which must not create a run of its own. */
  private get isSilent(): boolean {
    return !this.outbox && !isRankZero();
  }

  private open(): Outbox {
    const { trackingUri, timeoutMs, maxQueuedMetrics } = this.settings;
    return (this.outbox ??= new Outbox(new Client(trackingUri, timeoutMs), this.run, maxQueuedMetrics));
  }

  /** `name` as MLflow allows it: few punctuation marks, and nothing that reads as an odd path. */
  private keyFor(name: string): string {
    const segments = truncate(name, MAX_KEY_LENGTH)
      .replace(/[^\p{L}\p{N}_/. :-]/gu, '_')
      .split('/');
    const key = truncate(
      segments.map((segment) => segment.replace(/^\.{1,2}|^$/, '_')).join('/'),
      MAX_KEY_LENGTH,
    );
    if (key !== name && !this.hasReportedRenaming) {
      warn(
        `MLFlowLogger: MLflow does not allow the name ${describe(name)}, so it is logged as ${describe(key)}.`,
      );
      this.hasReportedRenaming = true;
    }
    return key;
  }
}
