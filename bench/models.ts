// `npm run bench:models`: fine-tuning MiniLM beside Lightning with `transformers`, and generating with SmolLM2 beside
// `transformers`. Both sides compute in float32. The first run downloads about 360 MB.
import { availableParallelism, cpus } from 'node:os';
import { Command, Option } from 'commander';
import { fulmenPeer, pythonPeer, type Peer } from './speed/peers';
import { comparison, growth } from './speed/report';
import { measure } from './speed/session';
import { startWorkload, type Workload } from './speed/workloads';

const fineTuning: Workload = { ...startWorkload, name: 'fine-tuning', batchSize: 16, length: 64, steps: 3 };

/** A step is one token for each row. A call writes 64 of them, after prompts of `length` tokens. */
const generation: Workload = {
  ...startWorkload,
  name: 'generation',
  inference: true,
  batchSize: 1,
  length: 32,
  steps: 64,
};
const workloads = [fineTuning, generation, { ...generation, name: 'generation-padded', batchSize: 4 }];

const stock = { tuned: false, compiled: false, suits: () => true };
const fulmen: Peer = { ...stock, name: 'fulmen', command: fulmenPeer('models.ts') };
const python = pythonPeer('models.py');
const peers: Peer[] = [
  fulmen,
  { ...stock, name: 'transformers', command: python },
  {
    ...stock,
    name: 'transformers-tuned',
    tuned: true,
    command: python,
    suits: ({ inference }) => !inference,
  },
];

const names = [...workloads.map(({ name }) => name), 'growth'];
const options = new Command('npm run bench:models --')
  .addOption(new Option('--workloads <names...>', 'what to run').choices(names).default(names, 'all'))
  .option(
    '--rounds <count>',
    'the timed rounds of each peer',
    (count) => Math.max(1, parseInt(count) || 1),
    5,
  )
  .parse()
  .opts<{ workloads: string[]; rounds: number }>();

console.log(`${availableParallelism()} cores of ${cpus()[0].model}, Node ${process.versions.node}\n`);

for (const workload of workloads.filter(({ name }) => options.workloads.includes(name))) {
  const runs = peers.filter((peer) => peer.suits(workload)).map((peer): [Workload, Peer] => [workload, peer]);
  console.log(`${comparison(workload.name, await measure(runs, options.rounds))}\n`);
}

if (options.workloads.includes('growth')) {
  const longer = { ...generation, steps: 10 * generation.steps };
  const runs = [generation, longer].map((workload): [Workload, Peer] => [workload, fulmen]);
  console.log(growth([generation.name, 'calls'], await measure(runs, 1)));
}
