// The parameters that a Reducer must treat as sparse.
import type { Tensor } from '../../tensor';
import { Embedding, EmbeddingBag } from '../layers/embedding';
import type { Module } from '../module';

/** The parameters of `module` whose gradients are sparse. */
export function sparseWeights(module: Module): Set<Tensor> {
  const tables = module
    .modules()
    .filter((child) => child instanceof Embedding || child instanceof EmbeddingBag);
  return new Set(tables.filter(({ sparse }) => sparse).map(({ weight }) => weight));
}
