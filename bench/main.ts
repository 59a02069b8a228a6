// `npm run bench`: Fulmen's Trainer beside Lightning, a plain PyTorch loop and a hand-written C++ loop.
import { writeFileSync } from 'node:fs';
import { availableParallelism, cpus } from 'node:os';
import { Command, Option } from 'commander';
import { torch } from 'fulmen';
import { peers, type Peer } from './speed/peers';
import { chart, comparison, growth, hostCost, starts } from './speed/report';
import { measure, measureStarts, type Measurement } from './speed/session';
import {
  adverseWorkloads,
  gpuWorkloads,
  growthWorkloads,
  memoryWorkloads,
  speedWorkloads,
} from './speed/workloads';
import { hostWorkloads, startWorkload, type Workload } from './speed/workloads';

const hasGpu = torch.cuda.isAvailable();
const workloads = [
  ...(hasGpu ? gpuWorkloads : []),
  ...speedWorkloads,
  ...adverseWorkloads,
  ...memoryWorkloads,
  ...hostWorkloads,
];
const oneOf = (flags: string, description: string, names: string[]): Option =>
  new Option(flags, description).choices(names).default(names, 'all');

const options = new Command('npm run bench --')
  .addOption(
    oneOf('--workloads <names...>', 'what to run', [...workloads.map(({ name }) => name), 'start', 'growth']),
  )
  .addOption(
    oneOf(
      '--peers <names...>',
      'what to run it in',
      peers.map(({ name }) => name),
    ),
  )
  .option(
    '--rounds <count>',
    'the timed rounds of each peer',
    (count) => Math.max(1, parseInt(count) || 1),
    9,
  )
  .option(
    '--heap <megabytes>',
    "live objects in Fulmen's process, as a service has",
    (size) => parseInt(size) || 0,
    0,
  )
  .option('--chart <file>', 'where to write an SVG of the speeds')
  .parse()
  .opts<{ workloads: string[]; peers: string[]; rounds: number; heap: number; chart?: string }>();

const gpu = hasGpu ? `, ${torch.cuda.getDeviceName()}` : '';
console.log(`${availableParallelism()} cores of ${cpus()[0].model}${gpu}, Node ${process.versions.node}\n`);

const speeds = new Map<string, Measurement[]>();
for (const workload of workloads.filter(({ name }) => options.workloads.includes(name))) {
  const chosen = peers.filter((peer) => options.peers.includes(peer.name) && peer.suits(workload));
  if (chosen.length === 0) continue;
  const forMemory = memoryWorkloads.includes(workload);
  const runs = chosen.map((peer): [Workload, Peer] => [{ ...workload, heap: options.heap }, peer]);
  const results = await measure(runs, forMemory ? Math.min(3, options.rounds) : options.rounds);
  console.log(`${(workload.simulated ? hostCost : comparison)(workload.name, results)}\n`);
  if (speedWorkloads.includes(workload) || gpuWorkloads.includes(workload))
    speeds.set(workload.name, results);
}

const stock = peers.filter(
  (peer) => options.peers.includes(peer.name) && peer.suits(startWorkload) && !peer.tuned && !peer.compiled,
);
if (options.workloads.includes('start') && stock.length > 0)
  console.log(`${starts(await measureStarts(startWorkload, stock, options.rounds))}\n`);

if (options.workloads.includes('growth')) {
  const runs = growthWorkloads.map((workload): [Workload, Peer] => [workload, peers[0]]);
  const names = growthWorkloads.map(({ name }) => name);
  console.log(growth(names, await measure(runs, Math.min(3, options.rounds))));
}
if (options.chart) writeFileSync(options.chart, chart(speeds));
