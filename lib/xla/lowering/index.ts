// Lowers a captured program to StableHLO, the input language of XLA.
export { lower } from './lower';
export { hasRule } from './operators';
export type * from './program';
export { readReport } from './report';
export { UnsupportedError } from './rule';
export type * from './signature';
