// Delivers a run's records to its server in the background. While the server is down they wait, up to a limit.
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, messageOf } from '../../common/errors';
import { warn } from '../../common/warn';
import { HttpError } from '../../storage/http';
import type { Client } from './client';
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

/** As a run ends: the first pause between attempts, and how long a failing server and a rate limit are waited for. */
const FIRST_CLOSING_RETRY_MS = 250;
const CLOSING_PATIENCE_MS = 10_000;
const RATE_LIMIT_PATIENCE_MS = 75_000;

/** How a run ended, in MLflow's words. */
export type RunStatus = 'FINISHED' | 'FAILED' | 'KILLED';

/** The records of one run that the server has yet to accept. Nothing here throws or rejects. */
export class Outbox {
  private readonly metrics: Metric[] = [];
  private readonly params = new Map<string, Param>();
  private isOpen = false;
  /** Set while the run is being closed, until the server has it. */
  private status: RunStatus | undefined;
  private running: Promise<void> | undefined;
  private retry: NodeJS.Timeout | undefined;
  /** The failures since the last success, and the latest of them. */
  private failures = 0;
  private failure: unknown;
  /** The server has asked not to be called before this time. */
  private notBefore = 0;
  private hasReportedFailure = false;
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

  /** Delivers everything and the run's final `status`, waits out a brief refusal, and leaves no timer behind. */
  async close(status: RunStatus): Promise<void> {
    const start = Date.now();
    this.status = status;
    await this.running;
    for (let attempt = 0; this.status || this.isPending; attempt++) {
      const backoff =
        attempt === 0 || this.failures === 0
          ? 0
          : Math.min(FIRST_CLOSING_RETRY_MS * 2 ** (attempt - 1), CLOSING_PATIENCE_MS);
      const pause = Math.max(backoff, this.notBefore - Date.now());
      if (pause > 0 && Date.now() + pause - start > this.patience(status)) break;
      this.cancelRetry();
      await sleep(pause);
      await this.send();
    }
    this.cancelRetry();
    if (this.failures > 0) this.reportFailure();
    const lost = this.dropped + this.metrics.length + this.params.size;
    if (lost > 0) warn(`MLFlowLogger: ${lost} of this run's values did not reach ${this.client.address}.`);
    this.dropped = 0;
    this.status = undefined;
    this.isOpen = false;
  }

  private get isPending(): boolean {
    return this.params.size > 0 || this.metrics.length > 0;
  }

  /** How long the end of a run waits for the latest failure to pass. A stopped process may soon be killed. */
  private patience(status: RunStatus): number {
    const { failure } = this;
    if (failure instanceof HttpError) {
      if (failure.status === 429 && status !== 'KILLED') return RATE_LIMIT_PATIENCE_MS;
      return failure.isTransient ? CLOSING_PATIENCE_MS : 0;
    }
    const isRestarting =
      this.isOpen && /^(ECONNREFUSED|ECONNRESET|UND_ERR_SOCKET)$/.test(String(codeOf(failure)));
    return isRestarting ? CLOSING_PATIENCE_MS : 0;
  }

  private async deliver(): Promise<void> {
    try {
      if (!this.isOpen) await openRun(this.client, this.run);
      this.isOpen = true;
      while (this.isPending) {
        await (this.params.size > 0 ? this.sendParams() : this.sendMetrics());
        this.failures = 0;
      }
      const { status } = this;
      if (status) {
        await this.post('runs/update', { status, end_time: Date.now() });
        this.status = undefined;
      }
      this.failures = 0;
      this.hasReportedFailure = false;
    } catch (error) {
      this.failure = error;
      this.notBefore = error instanceof HttpError ? Date.now() + error.retryAfterMs : 0;
      // While closing, a failure is reported only if it lasts.
      if (!this.status) this.reportFailure();
      const backoff = Math.min(FIRST_RETRY_MS * 2 ** this.failures++, LAST_RETRY_MS);
      const delay = Math.min(Math.max(backoff, this.notBefore - Date.now()), 10 * LAST_RETRY_MS);
      this.retry = setTimeout(() => {
        this.retry = undefined;
        void this.send();
      }, delay).unref();
    }
  }

  private reportFailure(): void {
    if (this.hasReportedFailure) return;
    this.hasReportedFailure = true;
    const { client, failure } = this;
    const isDenied = failure instanceof HttpError && (failure.status === 401 || failure.status === 403);
    warn(
      isDenied
        ? `MLFlowLogger: ${client.address} denies access (${failure.message}), so nothing is logged. Check the credentials, and that the server allows this host name (--allowed-hosts).`
        : `MLFlowLogger: cannot log to ${client.address} (${messageOf(failure)}). The run goes on, and up to ${this.maxQueuedMetrics} of the latest values wait for the server.`,
    );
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
      if (!(error instanceof HttpError) || error.status !== 400) throw error;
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
