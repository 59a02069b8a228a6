// Has chosen modules run again in the backward pass, in place of keeping their activations.
import type { Module } from '../../nn';
import { checkpoint } from '../../tensor';

/** Makes each module's `forward` a checkpointed call. Gives the function that undoes it. */
export function checkpointModules(modules: readonly Module[]): () => void {
  const originals = modules.map((module) => {
    const own = Object.getOwnPropertyDescriptor(module, 'forward');
    const forward = module.forward.bind(module);
    module.forward = (...args) => checkpoint(forward, ...args);
    return [module, own] as const;
  });
  return () => {
    for (const [module, own] of originals) {
      if (own) Object.defineProperty(module, 'forward', own);
      else Reflect.deleteProperty(module, 'forward');
    }
  };
}
