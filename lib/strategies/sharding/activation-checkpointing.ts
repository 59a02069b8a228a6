// Has chosen modules run again in the backward pass, in place of keeping their activations.
import { overrideMethod } from '../../common/override';
import type { Module } from '../../nn';
import { checkpoint } from '../../tensor';

/** Makes each module's `forward` a checkpointed call. Gives the function that undoes it. */
export function checkpointModules(modules: readonly Module[]): () => void {
  const undos = modules.map((module) => {
    const forward = module.forward.bind(module);
    return overrideMethod(module, 'forward', (...args) => checkpoint(forward, ...args));
  });
  return () => undos.forEach((undo) => undo());
}
