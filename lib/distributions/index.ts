// `torch.distributions`: probability distributions to sample from, score with and differentiate through.
import { registerBuiltIns } from '../serialization';
import * as constraintKinds from './constraint';
import * as families from './families';
import './kl-rules';
import { InverseTransform } from './transform';
import * as transforms from './transforms';

export * as constraints from './constraints';
export * from './families';
export * as kl from './kl';
export { klDivergence, registerKl, type Family, type KlRule } from './kl';
export type { DistributionOptions } from './parameters';
export * from './transforms';
export { transforms };
export * from './unconstrain';

registerBuiltIns('distributions', { ...constraintKinds, ...families, ...transforms, InverseTransform });
