// Trains a regression on a PostgreSQL table, in a job. Ctrl-C stops it with a checkpoint, which --resume takes up.
import { Trainer } from 'fulmen';
import { count, example, run, type Options } from '../support/command';
import { Regressor } from './regressor';
import { Table } from './table';

interface Choices extends Options {
  features: string[];
  target: string;
  key: string;
  devices: number;
  resume?: string;
}

async function train(table: string, { features, target, key, batchSize, lr, ...rest }: Choices) {
  const trainer = new Trainer({ maxEpochs: rest.epochs, devices: rest.devices, defaultRootDir: rest.out });
  const job = trainer.start(
    new Regressor({ inputs: features.length, lr }),
    new Table({ table, key, features, target, batchSize }),
    { ckptPath: rest.resume },
  );
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void job.stop());
  job.on('metrics', ({ metrics }) =>
    console.log(`epoch ${metrics.epoch}: loss ${metrics.loss.toPrecision(4)}`),
  );

  const { status, steps, checkpointPath } = await job.result;
  if (status === 'finished' && steps === 0)
    throw new Error(`${table} has too few complete rows for one batch.`);
  console.log(`${status} after ${steps} steps, saved in ${checkpointPath}`);
}

await run(
  example('postgres', { epochs: 5, batchSize: 64, lr: 0.01 })
    .argument('<table>', 'a table or view, in the database that the PG* environment variables name')
    .requiredOption('--features <columns>', 'numeric columns, with commas between', (text) => text.split(','))
    .requiredOption('--target <column>', 'the numeric column to predict')
    .option('--key <column>', 'a column of unique values', 'id')
    .option('--devices <n>', 'processes that share the rows', count, 1)
    .option('--resume <checkpoint>', "a checkpoint to go on from, or 'last'")
    .action(train),
);
