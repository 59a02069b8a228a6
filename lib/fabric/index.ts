// Fabric: the Trainer's strategies and precisions, for a training loop of one's own.
import { deferExports } from '../common/lazy';

export type { FabricLoadOptions, SaveFilter } from './checkpoints';
export type { ClipGradientsOptions } from './clipping';
export type { AllReduceOptions } from './fabric';
export type { FabricDataLoader, SetupDataloadersOptions } from './loader';
export type { FabricModule, FabricModuleMembers } from './module';
export type { FabricOptimizer } from './optimizer';
export type { FabricOptions } from './options';
export type { SetupModuleOptions } from './setup';
export type { BatchEnd } from './spike-detection';

deferExports(module);
export { Fabric } from './fabric';
export { FabricSpikeDetection } from './spike-detection';
export { FabricThroughputMonitor } from './throughput-monitor';
export { isWrapped } from './wrappers';
