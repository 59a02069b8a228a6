// What a Trainer's `plugins` option takes: a precision, a cluster environment and a way to store checkpoints.
import { registerBuiltIns } from '../serialization';
import { AsyncCheckpointIO } from './async-checkpoint-io';
import { CheckpointIO, TorchCheckpointIO } from './checkpoint-io';
import { ClusterEnvironment } from './environments/cluster-environment';
import * as launchers from './environments/launchers';
import { SLURMEnvironment } from './environments/slurm';
import { NativeAMPPlugin } from './precision/mixed-precision';
import { PrecisionPlugin } from './precision/precision-plugin';
import * as truePrecisions from './precision/true-precision';

export * from './async-checkpoint-io';
export * from './checkpoint-io';
export * from './environments/cluster-environment';
export * from './environments/launchers';
export * from './environments/slurm';
export * from './precision/mixed-precision';
export * from './precision/true-precision';
export type { StoredCheckpoint } from './stored-checkpoints';
export {
  PrecisionPlugin,
  PrecisionPlugin as Precision,
  type PrecisionName,
} from './precision/precision-plugin';
export { NativeAMPPlugin as MixedPrecision } from './precision/mixed-precision';
export {
  DoublePrecisionPlugin as DoublePrecision,
  HalfPrecisionPlugin as HalfPrecision,
} from './precision/true-precision';

registerBuiltIns('plugins', {
  ...launchers,
  ...truePrecisions,
  AsyncCheckpointIO,
  CheckpointIO,
  ClusterEnvironment,
  NativeAMPPlugin,
  PrecisionPlugin,
  SLURMEnvironment,
  TorchCheckpointIO,
});
