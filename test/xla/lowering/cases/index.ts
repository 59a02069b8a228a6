// The cases that are compared with eager mode. Each group is one program.
import type { Cases } from '../fixtures/compare';
import { activations, arithmetic, logic } from './elementwise';
import { losses, normalization, pooling, products } from './layers';
import { optimizers } from './optimizers';
import { indexing, movement, reductions, views } from './structure';

export const GROUPS: Record<string, Cases> = {
  activations,
  arithmetic,
  indexing,
  logic,
  losses,
  movement,
  normalization,
  optimizers,
  pooling,
  products,
  reductions,
  views,
};
