// What a Predictor does its work with, loaded when the first one is made.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { asInput, Batcher } from './batcher';
export { CallTimer, outcomeOf } from './diagnostics';
export { Host } from './host';
export { checkHasMethods, defaultMethodOf } from './methods';
export { settle } from './options';
export { snapshotOf } from './snapshot';
export { Streams } from './streams';
export { pack } from './wire';
