// What a Fabric does its work with, loaded when the first one is made.
import { deferExports } from '../common/lazy';

deferExports(module);
export { Checkpoints } from './checkpoints';
export { clipGradients } from './clipping';
export { Lifecycle } from './lifecycle';
export { readOptions } from './options';
export { Setup, splitOptions } from './setup';
