// Lowers a captured program to StableHLO, the input language of XLA.
export { lower } from './lower';
export { hasRule } from './operators';
export type * from './program';
export { throwIfFailed } from './report';
export { UnsupportedError } from './rule';
export type * from './signature';
