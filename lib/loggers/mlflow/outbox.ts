// Delivers a run's records to its server in the background. While the server is down they wait, up to a limit.
import { messageOf } from '../../common/errors';
import { warn } from '../../common/warn';
import { Refusal, type Client } from './client';
import { openRun, type Run } from './run';

/** One value of a metric. JSON has no NaN or infinity, so those go as text. */
export interface Metric {
  key: string;
  value: number | string;
  timestamp: number;
  step: number;
}

/** One hyperparameter. */
export interface Param {
  key: string;
  value: string;
}

/** The most that MLflow takes in one request. */
const METRICS_PER_REQUEST = 1000;
const PARAMS_PER_REQUEST = 100;
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;

/** The records of one run that the server has yet to accept. Nothing here throws or rejects. */
export class Outbox {
  private readonly metrics: Metric[] = [];
  private readonly params = new Map<string, Param>();
  private status: string | undefined;
  private running: Promise<void> | undefined;
  private retry: NodeJS.Timeout | undefined;
  private failures = 0;
  private dropped = 0;
  private hasReportedRefusal = false;

  constructor(
    private readonly client: Client,
    private readonly run: Run,
    private readonly maxQueuedMetrics: number,
  ) {}

  addMetrics(metrics: readonly Metric[]): void {
    for (const metric of metrics) this.metrics.push(metric);
    this.trim();
    void this.send();
  }

  addParams(params: readonly Param[]): void {
    for (const param of params) this.params.set(param.key, param);
    void this.send();
  }

  /** Delivers what waits, unless it is too soon after a failure. Resolves when all is sent or a request fails. */
  send(): Promise<void> {
    if (!this.retry) this.running ??= this.deliver().finally(() => (this.running = undefined));
    return this.running ?? Promise.resolve();
  }

  /** Tries once more to deliver everything and the run's final `status`, and leaves no timer behind. */
  async close(status: string): Promise<void> {
    this.status = status;
    await this.running;
    this.cancelRetry();
    await this.send();
    this.cancelRetry();
    const lost = this.dropped + this.metrics.length + this.params.size;
    if (lost > 0) warn(`MLFlowLogger: ${lost} of this run's values did not reach ${this.client.address}.`);
    this.dropped = 0;
    this.status = undefined;
  }

  private async deliver(): Promise<void> {
    try {
      await openRun(this.client, this.run);
      while (this.params.size > 0 || this.metrics.length > 0) {
        await (this.params.size > 0 ? this.sendParams() : this.sendMetrics());
        this.failures = 0;
      }
      if (this.status) await this.post('runs/update', { status: this.status, end_time: Date.now() });
      this.status = undefined;
    } catch (error) {
      if (this.failures === 0) {
        warn(
          `MLFlowLogger: cannot log to ${this.client.address} (${messageOf(error)}). The run goes on, and up to ${this.maxQueuedMetrics} of the latest values wait for the server.`,
        );
      }
      const delay = Math.min(FIRST_RETRY_MS * 2 ** this.failures++, LAST_RETRY_MS);
      this.retry = setTimeout(() => {
        this.retry = undefined;
        void this.send();
      }, delay).unref();
    }
  }

  private async sendParams(): Promise<void> {
    const params = [...this.params.values()].slice(0, PARAMS_PER_REQUEST);
    // MLflow refuses a whole request over one changed value, so the others get a request each.
    if (!(await this.post('runs/log-batch', { params })) && params.length > 1) {
      for (const param of params) await this.post('runs/log-batch', { params: [param] });
    }
    for (const param of params) if (this.params.get(param.key) === param) this.params.delete(param.key);
  }

  private async sendMetrics(): Promise<void> {
    const metrics = this.metrics.splice(0, METRICS_PER_REQUEST);
    try {
      if (!(await this.post('runs/log-batch', { metrics }))) this.dropped += metrics.length;
    } catch (error) {
      this.metrics.unshift(...metrics);
      this.trim();
      throw error;
    }
  }

  /** Says whether the server accepted `body`. It throws where trying again later could help. */
  private async post(endpoint: string, body: object): Promise<boolean> {
    try {
      await this.client.post(endpoint, { run_id: this.run.runId, ...body });
      return true;
    } catch (error) {
      if (!(error instanceof Refusal) || error.status !== 400) throw error;
      if (!this.hasReportedRefusal)
        warn(`MLFlowLogger: ${this.client.address} refused some values: ${error.message}`);
      this.hasReportedRefusal = true;
      return false;
    }
  }

  /** Drops the oldest metrics past the limit, a tenth of it at a time so that most calls move nothing. */
  private trim(): void {
    const excess = this.metrics.length - this.maxQueuedMetrics;
    if (excess > 0)
      this.dropped += this.metrics.splice(0, excess + Math.floor(this.maxQueuedMetrics / 10)).length;
  }

  private cancelRetry(): void {
    clearTimeout(this.retry);
    this.retry = undefined;
  }
}
