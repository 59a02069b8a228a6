// The programs that are compared, and how each is started.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { transformFileSync } from '@swc/core';
import { packageRoot } from '#lib/runtime/index';
import { requireLibtorch } from '#lib/runtime/libtorch';
import { referencePython } from '../../scripts/support/python';
import type { Plan, Workload } from './workloads';

/** One way to run a workload. */
export interface Peer {
  name: string;
  tuned: boolean;
  compiled: Plan['compiled'];
  /** By default, a rank's share of the cores. */
  threads?: number;
  suits(workload: Workload): boolean;
  command(plan: Plan): Promise<string[]> | string[];
}

const source = (file: string): string => path.join(import.meta.dirname, 'peers', file);

function built(file: string): string {
  const folder = path.join(packageRoot, 'build', 'bench');
  mkdirSync(folder, { recursive: true });
  return path.join(folder, file);
}

function buildLimit(): string {
  const program = built('limit');
  if (existsSync(program) && statSync(program).mtimeMs > statSync(source('limit.cpp')).mtimeMs)
    return program;
  console.error('Compiling the C++ loop');
  const [include, lib] = ['include', 'lib'].map((name) => path.join(requireLibtorch().folder, name));
  const link = ['-L', lib, `-Wl,-rpath,${lib},--allow-shlib-undefined`, '-ltorch_cpu', '-lc10'];
  execFileSync('g++', [
    '-std=c++20',
    '-O2',
    '-isystem',
    include,
    source('limit.cpp'),
    '-o',
    program,
    ...link,
  ]);
  return program;
}

/** The command of a program in `peers`, compiled beforehand, as a service is deployed and as Python keeps its bytecode. */
export function fulmenPeer(file: string): Peer['command'] {
  return (plan) => {
    const program = built(file.replace(/\.ts$/, '.js'));
    writeFileSync(program, transformFileSync(source(file), { jsc: { target: 'es2022' } }).code);
    return [process.execPath, program, JSON.stringify(plan)];
  };
}

/** The command of a Python program in `peers`, which is given `args` and then the plan. */
export function pythonPeer(file: string, ...args: string[]): Peer['command'] {
  // Without -P, torchvision would take `peers/pytorch.py` for a package that it tries to import.
  return async (plan) => [await referencePython(), '-P', source(file), ...args, JSON.stringify(plan)];
}

const fulmen = fulmenPeer('fulmen.ts');
const python = (loop: string): Peer['command'] => pythonPeer('pytorch.py', loop);

function limit(plan: Plan): string[] {
  const { model, batchSize, steps, rounds, samples, depth, width, length, tuned } = plan;
  const numbers = [batchSize, steps, rounds, samples, depth, width, length, Number(tuned)];
  return [buildLimit(), model, ...numbers.map(String)];
}

const always = (): boolean => true;
const isUsual = ({ busy, reads }: Workload): boolean => !busy && !reads;
const mayCompile = ({ model }: Workload): boolean => model !== 'residual';
const forSpeed = (workload: Workload): boolean => isUsual(workload) && mayCompile(workload);
const computes = ({ simulated }: Workload): boolean => !simulated;
const inOneLoop = (workload: Workload): boolean =>
  forSpeed(workload) && computes(workload) && workload.ranks === 1;
const inCpp = (workload: Workload): boolean =>
  inOneLoop(workload) && workload.device === 'cpu' && workload.model !== 'resnet';

const stock = { tuned: false, compiled: false };
const tuned = { tuned: true, compiled: false };

/** Fulmen's optimizers are fused as they come, so it has a tuned form only where there is something else to tune. */
export const peers: Peer[] = [
  { name: 'fulmen', ...stock, command: fulmen, suits: always },
  { name: 'fulmen-tuned', ...tuned, command: fulmen, suits: ({ model }) => !['tiny', 'mlp'].includes(model) },
  { name: 'fulmen-1-thread', ...stock, threads: 1, command: fulmen, suits: ({ busy }) => busy },
  { name: 'fulmen-exact', ...stock, compiled: 'exact', command: fulmen, suits: mayCompile },
  { name: 'fulmen-compiled', ...stock, compiled: true, command: fulmen, suits: mayCompile },
  { name: 'lightning', ...stock, command: python('lightning'), suits: isUsual },
  { name: 'lightning-tuned', ...tuned, command: python('lightning'), suits: forSpeed },
  { name: 'lightning-compiled', ...tuned, compiled: true, command: python('lightning'), suits: inOneLoop },
  { name: 'plain', ...stock, command: python('plain'), suits: inOneLoop },
  { name: 'plain-tuned', ...tuned, command: python('plain'), suits: inOneLoop },
  { name: 'plain-compiled', ...tuned, compiled: true, command: python('plain'), suits: inOneLoop },
  { name: 'c++', ...stock, command: limit, suits: inCpp },
  { name: 'c++-tuned', ...tuned, command: limit, suits: (it) => inCpp(it) && it.model === 'cnn' },
];
