// A service that answers predictions while it trains their next model, and then swaps that model in.
import { readFile } from 'node:fs/promises';
import { Readable } from 'node:stream';
import Fastify, { type FastifyInstance } from 'fastify';
import { Predictor, Trainer, type TrainingJob } from 'fulmen';
import { DigitReader, Digits, SIDE } from './digits';
import { collectMetrics } from './metrics';

interface Recipe {
  steps: number;
  lr: number;
}

/** How a job ended, and what is served as a result. */
type Outcome = { status: 'finished' | 'stopped'; version: number } | { status: 'failed'; reason: string };

const RECIPE = {
  type: 'object',
  properties: {
    steps: { type: 'integer', minimum: 1, maximum: 1_000_000, default: 1000 },
    lr: { type: 'number', exclusiveMinimum: 0, maximum: 1, default: 0.002 },
  },
};

const IMAGE = {
  type: 'object',
  required: ['pixels'],
  properties: {
    pixels: {
      type: 'array',
      minItems: SIDE * SIDE,
      maxItems: SIDE * SIDE,
      items: { type: 'integer', minimum: 0, maximum: 255 },
    },
  },
};

const PAGE = { '/': ['page.html', 'text/html'], '/page.js': ['page.js', 'text/javascript'] };

/** The service, not yet listening. Each job gets a folder below `root`. */
export async function createServer(root: string): Promise<FastifyInstance> {
  const app = Fastify({ forceCloseConnections: true });
  const predictor = await Predictor.create<Uint8Array, number[]>(new DigitReader({ lr: 0 }), {
    hparams: 'checkpoint',
  });
  const metrics = collectMetrics();
  /** How many trained models have been served. */
  let version = 0;
  let latest: { job: TrainingJob; outcome: Promise<Outcome> } | undefined;
  let isTraining = false;

  async function serveResultOf(job: TrainingJob): Promise<Outcome> {
    try {
      const { status, checkpointPath } = await job.result;
      await predictor.update(checkpointPath);
      return { status, version: ++version };
    } catch (error) {
      return { status: 'failed', reason: (error as Error).message };
    } finally {
      isTraining = false;
    }
  }

  app.post<{ Body: Recipe }>('/job', { schema: { body: RECIPE } }, ({ body: { steps, lr } }, reply) => {
    if (isTraining) return reply.code(409).send({ message: 'A job is running. Stop it first.' });
    const trainer = new Trainer({
      maxSteps: steps,
      valCheckInterval: Math.min(steps, 1000),
      checkValEveryNEpoch: null,
      logEveryNSteps: Math.max(5, Math.round(steps / 1000)),
      defaultRootDir: root,
    });
    const job = trainer.start(new DigitReader({ lr }), new Digits(), { maxRestarts: 1 });
    isTraining = true;
    latest = { job, outcome: serveResultOf(job) };
    return reply.code(202).send({ folder: job.folder });
  });

  app.delete('/job', async (_request, reply) => {
    void latest?.job.stop();
    return latest?.outcome ?? reply.code(404).send({ message: 'There is no job.' });
  });

  // A job's events can be read from its start, so a page that is opened late still gets the whole plot.
  app.get('/job/events', (_request, reply) => {
    if (!latest) return reply.code(204).send();
    return reply.type('text/event-stream').send(Readable.from(serverSentEvents(latest.job, latest.outcome)));
  });

  app.post<{ Body: { pixels: number[] } }>('/predict', { schema: { body: IMAGE } }, async ({ body }) => {
    const probabilities = await predictor.predict(Uint8Array.from(body.pixels));
    return { digit: probabilities.indexOf(Math.max(...probabilities)), probabilities };
  });

  app.get('/metrics', async (_request, reply) =>
    reply.type(metrics.registry.contentType).send(await metrics.registry.metrics()),
  );

  for (const [url, [file, type]] of Object.entries(PAGE)) {
    const text = await readFile(new URL(file, import.meta.url), 'utf8');
    app.get(url, (_request, reply) => reply.type(`${type}; charset=utf-8`).send(text));
  }

  app.addHook('onClose', async () => {
    void latest?.job.stop();
    await latest?.outcome;
    await predictor.close();
    metrics.stop();
  });
  return app;
}

async function* serverSentEvents(job: TrainingJob, outcome: Promise<Outcome>): AsyncGenerator<string> {
  const frame = (type: string, data: object): string => `event: ${type}\ndata: ${JSON.stringify(data)}\n\n`;
  yield frame('start', {});
  try {
    for await (const event of job) yield frame(event.type, event);
  } catch {
    // The outcome has the reason.
  }
  yield frame('end', await outcome);
}
