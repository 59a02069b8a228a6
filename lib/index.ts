// Fulmen's public names.
export { MisconfigurationError } from './common/errors';
export * from './core';
