// What is trained, and the plan that each peer is given. The models themselves are in `peers`, once for each language.

/** A model, with the data and the optimizer that go with it. */
export type ModelName = 'tiny' | 'mlp' | 'cnn' | 'resnet' | 'gpt' | 'residual';

/** One row of the report. */
export interface Workload {
  name: string;
  model: ModelName;
  batchSize: number;
  /** The steps in one timed round. */
  steps: number;
  /** The number of hidden layers or blocks, for the models that have a choice. */
  depth: number;
  /** The size of a GPT's embedding, and the number of tokens in a sample. */
  width: number;
  length: number;
  ranks: number;
  device: 'cpu' | 'cuda';
  /** Whether the GPU is the simulated one, whose kernels do nothing, so that only the host's time is left. */
  simulated: boolean;
  precision: '32-true' | '16-mixed' | 'bf16-mixed';
  /** The megabytes of live objects that Fulmen's process holds beside the run, as a service would. */
  heap: number;
  /** Whether to evaluate instead of training. */
  inference: boolean;
  /** How many times the samples that are read the dataset holds. */
  surplus: number;
  /** Whether other processes keep every core busy meanwhile, as a service's would. */
  busy: boolean;
  /** Whether the step reads its loss before the backward pass, which `compile` cannot capture. */
  reads: boolean;
}

/** What a peer's process is told to do. */
export interface Plan extends Workload {
  /** The rounds to run, the untimed first one included. */
  rounds: number;
  samples: number;
  /** A fused optimizer and channels-last convolutions, and in Fulmen blocks that are scopes. */
  tuned: boolean;
  /** `torch.compile` in Python, and the Trainer's `compile` in Fulmen. */
  compiled: boolean | 'exact';
}

const usual = {
  depth: 0,
  width: 0,
  length: 0,
  ranks: 1,
  surplus: 1,
  device: 'cpu',
  simulated: false,
  precision: '32-true',
  heap: 0,
  inference: false,
  busy: false,
  reads: false,
} as const;

const tiny: Workload = { ...usual, name: 'tiny', model: 'tiny', batchSize: 32, steps: 1000, depth: 2 };
const mlp: Workload = { ...usual, name: 'mlp', model: 'mlp', batchSize: 32, steps: 180 };
const cnn: Workload = { ...usual, name: 'cnn', model: 'cnn', batchSize: 64, steps: 20 };
const resnet: Workload = { ...usual, name: 'resnet', model: 'resnet', batchSize: 32, steps: 2 };
const gpt: Workload = {
  ...usual,
  name: 'gpt',
  model: 'gpt',
  batchSize: 12,
  steps: 12,
  depth: 4,
  width: 128,
  length: 64,
};
const residual: Workload = {
  ...usual,
  name: 'activations',
  model: 'residual',
  batchSize: 8,
  steps: 1,
  depth: 8,
  length: 16_384,
};

/** Compared for speed and memory. */
export const speedWorkloads: Workload[] = [
  tiny,
  mlp,
  cnn,
  resnet,
  gpt,
  { ...mlp, name: 'mlp-2-ranks', ranks: 2 },
];

/** Fulmen against itself, where circumstances are against it. */
export const adverseWorkloads: Workload[] = [
  { ...tiny, name: 'tiny-busy', busy: true },
  { ...tiny, name: 'tiny-uncapturable', reads: true },
  { ...mlp, name: 'mlp-uncapturable', reads: true },
];

/** Compared for memory: each of its activations is 32 MiB. */
export const memoryWorkloads: Workload[] = [
  residual,
  { ...residual, name: 'activations-inference', inference: true },
];

/** Timed to the end of its first step, with no more data than that needs. */
export const startWorkload: Workload = { ...tiny, name: 'start', steps: 1 };

const gpt2 = { ...gpt, batchSize: 8, steps: 5, depth: 12, width: 768, length: 1024, device: 'cuda' } as const;

/** Added where there is a GPU. */
export const gpuWorkloads: Workload[] = [
  { ...cnn, name: 'cnn-cuda', device: 'cuda', steps: 100 },
  { ...gpt2, name: 'gpt2-cuda' },
  { ...gpt2, name: 'gpt2-cuda-mixed', precision: 'bf16-mixed' },
];

const host: Workload = { ...gpt2, name: 'host', simulated: true, steps: 50 };

/** The host's share of a GPT-2-sized step. */
export const hostWorkloads: Workload[] = [
  host,
  { ...host, name: 'host-16', precision: '16-mixed' },
  { ...host, name: 'host-bf16', precision: 'bf16-mixed' },
];

const deep: Workload = { ...tiny, name: 'base', steps: 200, depth: 11 };

/** Fulmen alone: a base, and ten times its dataset, its steps, and its hidden layers and so its parameters. */
export const growthWorkloads: Workload[] = [
  { ...deep, surplus: 10 },
  { ...deep, name: 'dataset', surplus: 100 },
  { ...deep, name: 'steps', steps: 2000 },
  { ...deep, name: 'parameters', surplus: 10, depth: 106 },
];
