/**
 * Fulmen's public names.
 *
 * @module fulmen
 */
import './runtime/bundled';
import { deferExports } from './common/lazy';

export type { CompileMode, CompileStats } from './capture';
export { MisconfigurationError } from './common/errors';
export * from './core';
export { RankError } from './distributed';
export * as F from './nn/functional';
export * from './accelerators';
export * from './plugins';
export * from './strategies';
export * from './trainer';
export * from './fabric';
export * as torch from './torch';
export { OutOfMemoryError, Tensor, TorchError } from './tensor';
export type { Device, DType, MemoryFormat, Scalar } from './tensor';
export * as nn from './nn';
export * as optim from './optim';
export { distributions } from './torch';
export * from './data';
export { deserialize, FileFormatError, serialize } from './serialization';
export type { DeserializeOptions, Reconstructible, SerializeOptions } from './serialization';
export * from './loggers';
export * from './callbacks';
export * from './profilers';
export * from './utilities';
export type { Duration } from './common/duration';
export * from './pretrained';
export * from './service/predictor';

deferExports(module);
export * as metrics from './metrics';
