// Steps on XLA's devices: see docs/tpu.md. The TPU strategy loads this folder when a run starts.
export type { Debug } from './compiler';
export { Devices } from './devices';
