// Runs a command on simulated GPUs: `LIBTORCH=<libtorch for CUDA> tsx test/cuda-simulator/main.ts [--gpus=n] <command>`.
import { spawnSync } from 'node:child_process';
import { simulatorEnvironment } from './build';

const words = process.argv.slice(2);
const gpus = words[0]?.startsWith('--gpus=') ? Number(words.shift()!.split('=')[1]) : undefined;
const [program, ...args] = words;
const { LIBTORCH } = process.env;
if (!program || !LIBTORCH) throw new Error('Set LIBTORCH to a libtorch for CUDA, and name a command to run.');

const env = { ...process.env, ...simulatorEnvironment(LIBTORCH, gpus) };
const { status, signal, error } = spawnSync(program, args, { env, stdio: 'inherit' });
if (error) throw error;
if (signal) console.error(`${program} was ended by ${signal}.`);
process.exitCode = status ?? 1;
