// Turns what Fulmen publishes through node:diagnostics_channel into Prometheus's metrics.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import type { JobEndMessage, PredictorBatchMessage, PredictorCallMessage } from 'fulmen';
import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from 'prom-client';

/** A registry that follows every Predictor and job of this process, until `stop` is called. */
export function collectMetrics(): { registry: Registry; stop(): void } {
  const registry = new Registry();
  const registers = [registry];
  const counter = (name: string, help: string, labelNames: string[]) =>
    new Counter({ name, help, labelNames, registers });
  const histogram = (name: string, help: string, labelNames: string[], buckets: number[]) =>
    new Histogram({ name, help, labelNames, buckets, registers });

  const served = ['name', 'method'];
  const [quick, slow] = [exponentialBuckets(0.0005, 2, 15), exponentialBuckets(0.25, 4, 10)];
  const calls = counter('fulmen_calls_total', 'Calls, of which "busy" were refused', [...served, 'outcome']);
  const queue = histogram('fulmen_queue_seconds', 'The wait for a batch', served, quick);
  const latency = histogram('fulmen_call_seconds', 'From a call to its result', served, quick);
  const sizes = histogram('fulmen_batch_size', 'The samples in a batch', served, exponentialBuckets(1, 2, 8));
  const jobs = counter('fulmen_jobs_total', 'Jobs that ended or were refused', ['outcome']);
  const durations = histogram('fulmen_job_seconds', 'From the start of a job to its end', [], slow);
  const running = new Gauge({ name: 'fulmen_jobs_running', help: 'Jobs under way', registers });

  const listeners = Object.entries({
    'fulmen:predictor:call': ({ name, method, outcome, queueMs, durationMs }: PredictorCallMessage) => {
      calls.inc({ name, method, outcome });
      if (outcome !== 'ok') return;
      queue.observe({ name, method }, queueMs / 1000);
      latency.observe({ name, method }, durationMs / 1000);
    },
    'fulmen:predictor:batch': ({ name, method, size }: PredictorBatchMessage) =>
      sizes.observe({ name, method }, size),
    'fulmen:job:start': () => running.inc(),
    'fulmen:job:refusal': () => jobs.inc({ outcome: 'refused' }),
    'fulmen:job:end': ({ outcome, durationMs }: JobEndMessage) => {
      running.dec();
      jobs.inc({ outcome });
      durations.observe(durationMs / 1000);
    },
  }) as [channel: string, listener: (message: unknown) => void][];

  for (const [channel, listener] of listeners) subscribe(channel, listener);
  return { registry, stop: () => listeners.forEach(([channel, listener]) => unsubscribe(channel, listener)) };
}
