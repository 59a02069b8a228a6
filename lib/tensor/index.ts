// The tensor layer as the rest of Fulmen sees it: the public names, and those that only other layers need.
export * from './api';
export * as kernels from './generated/kernels';

export type { RemovableHandle } from './autograd';
export { checkTensor } from './check-tensor';
export { parseToArguments } from './conversion';
export { copyRows, dtypeOfScalar, MAX_DIMENSIONS } from './creation';
export { backendOf, type DeviceBackend } from './device-backends';
export { deviceTypeOf, dtypes, dtypeSize, isComplexDType, isDevice, isFloatDType } from './dtype';
export { markChanged, zeroGradient } from './in-place';
export { collectCopiesOf, collectGarbage, countHandles, endStep, Scope, unscoped } from './memory';
export { forEachTensor, mapTensors } from './nested';
export { defaultGeneratorOf, withGeneratorOf } from './random';
export { runSynchronously } from './synchronous';
export { gradientOf, Parameter } from './tensor';
export { bytesOf, dtypeOfArray } from './typed-arrays';
