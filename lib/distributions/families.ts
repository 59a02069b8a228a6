// The distributions that come with Fulmen.
export { Categorical, Multinomial, OneHotCategorical, OneHotCategoricalStraightThrough } from './categorical';
export type { CategoricalOptions, MultinomialOptions } from './categorical';
export { Beta, Dirichlet, type BetaOptions, type DirichletOptions } from './dirichlet';
export { Distribution, type SampleShape } from './distribution';
export * from './gamma';
export * from './independent';
export * from './location-scale';
export * from './mixture';
export { LowRankMultivariateNormal, MultivariateNormal } from './multivariate-normal';
export type { LowRankMultivariateNormalOptions, MultivariateNormalOptions } from './multivariate-normal';
export * from './positive';
export * from './relaxed';
export * from './transformed';
export { Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson } from './trials';
export type { CountedTrialOptions, TrialOptions } from './trials';
export * from './uniform';
