/**
 * What tests of models, callbacks, plugins and strategies need.
 *
 * @module fulmen/testing
 */
import { BoringModel, RandomDataset } from './boring-model';
import { registerBuiltIns } from '../serialization';

export { assertClose, type CloseOptions } from './assert-close';
export { runIf, withDeviceCount, type Requirements, type TestFunction } from './hardware';
export { BoringModel, RandomDataset };

registerBuiltIns('testing', { BoringModel, RandomDataset });
