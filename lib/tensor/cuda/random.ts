// The default generator of each GPU. As in PyTorch, seeding does nothing where there is none.
import { native } from '../native';
import { defaultGeneratorOf, type Generator } from '../random';
import type { Tensor } from '../tensor';
import { hasGpu, indexOf, type Gpu } from './addon';

function generatorOf(call: string, gpu?: Gpu): Generator {
  return defaultGeneratorOf(`cuda:${indexOf(`torch.cuda.${call}`, gpu)}`);
}

function allGenerators(): Generator[] {
  return Array.from({ length: native.cudaDeviceCount() }, (_, index) => defaultGeneratorOf(`cuda:${index}`));
}

/** Seeds the current GPU. `torch.manualSeed` seeds every device. */
export function manualSeed(seed: number | bigint): void {
  if (hasGpu()) generatorOf('manualSeed').manualSeed(seed);
}

/** Seeds every GPU. */
export function manualSeedAll(seed: number | bigint): void {
  for (const generator of allGenerators()) generator.manualSeed(seed);
}

/** The seed of the current GPU. */
export function initialSeed(): number | bigint {
  return generatorOf('initialSeed').initialSeed();
}

/** The position of the generator of `gpu`, as a uint8 tensor on the CPU. */
export function getRngState(gpu?: Gpu): Tensor {
  return generatorOf('getRngState', gpu).getState();
}

/** Returns the generator of `gpu` to a position from `getRngState`. */
export function setRngState(state: Tensor, gpu?: Gpu): void {
  generatorOf('setRngState', gpu).setState(state);
}

/** `getRngState` of every GPU, in order. */
export function getRngStateAll(): Tensor[] {
  return allGenerators().map((generator) => generator.getState());
}

/** Returns every GPU to the positions from `getRngStateAll`. */
export function setRngStateAll(states: readonly Tensor[]): void {
  states.forEach((state, index) => generatorOf('setRngStateAll', index).setState(state));
}
