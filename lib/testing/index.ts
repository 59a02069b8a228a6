/**
 * What tests of models, callbacks, plugins and strategies need. It can be imported where libtorch is missing.
 *
 * @module fulmen/testing
 */
import { BoringModel, RandomDataset } from './boring-model';
import { registerBuiltIns } from '../serialization/built-ins';

export { assertClose } from './assert-close';
export type { CloseOptions } from './difference';
export { runIf, withDeviceCount, type Requirements, type TestFunction } from './hardware';
export { tensorEquality, tensorMatchers, type MatcherResult, type TensorMatchers } from './matchers';
export { BoringModel, RandomDataset };

registerBuiltIns('testing', { BoringModel, RandomDataset });
