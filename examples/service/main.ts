// Serves a page on loopback that trains a digit reader, plots its loss as it goes, and reads what you draw.
import { Command } from 'commander';
import { run } from '../support/command';
import { createServer } from './server';

const command = new Command('service')
  .option('--port <n>', 'the port on 127.0.0.1, or 0 for any', Number, 3000)
  .option('--out <folder>', "where the jobs' lightning_logs go", '.')
  .action(async ({ port, out }: { port: number; out: string }) => {
    const app = await createServer(out);
    console.log(`listening on ${await app.listen({ host: '127.0.0.1', port })}`);
    // Closing stops a job that is running, which then saves a checkpoint.
    for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => void app.close());
  });

await run(command);
