// The part of the `torch` namespace that this layer supplies.
import './methods';
import './conversion';
import './readout';
import './indexing';
import './printing';

export * from './generated/torch';
export * from './composite';
export * as fft from './generated/fft';
export * as linalg from './generated/linalg';
export * as special from './generated/special';
export * as autograd from './autograd';
export * as cuda from './cuda';
export * as ops from './ops';

export { checkpoint } from './autograd/checkpoint';
export { isAnomalyEnabled } from './autograd/anomaly';
export {
  backends,
  getFloat32MatmulPrecision,
  setFloat32MatmulPrecision,
  type MatmulPrecision,
} from './backends';
export type { ToOptions } from './conversion';
export { fromBytes, full, tensor, type FullOptions, type TensorData, type TensorOptions } from './creation';
export { getDefaultDtype, setDefaultDtype, withDefaultDtype } from './default-dtype';
export * from './determinism';
export type { Device, DeviceType, DType, FloatDType, Layout, MemoryFormat } from './dtype';
export * from './dtype-names';
export { OutOfMemoryError, TorchError } from './errors';
export type { Index } from './indexing';
export {
  autocast,
  enableGrad,
  getAutocastDtype,
  getNumThreads,
  inferenceMode,
  isAutocastEnabled,
  isGradEnabled,
  isInferenceModeEnabled,
  noGrad,
  setGradEnabled,
  setNumThreads,
  type AutocastOptions,
} from './modes';
export { emptyHostCache, liveTensors, scope } from './memory';
export { setPrintoptions, type PrintOptions } from './printing';
export {
  defaultGenerator,
  Generator,
  getRngState,
  initialSeed,
  manualSeed,
  seed,
  setRngState,
  withGenerator,
} from './random';
export type { Nested, ReadOptions } from './readout';
export { Complex, Float, float, type Scalar } from './scalar';
export { Tensor } from './tensor';
export type { TypedArray, TypedArrayOf } from './typed-arrays';
export { version } from './native';
