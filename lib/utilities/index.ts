// Helpers for a Trainer's run and for a loop of one's own.
import { deferExports } from '../common/lazy';

export type { GradNormOptions } from './grad-norm';
export type { SpikeDetectionArguments, SpikeDetectionOptions } from './spikes';
export type { ThroughputOptions, ThroughputUpdate } from './throughput';

deferExports(module);
export { measureFlops } from './flops';
export { gradNorm } from './grad-norm';
export {
  rankPrefixedMessage,
  rankZeroDebug,
  rankZeroDeprecation,
  rankZeroInfo,
  rankZeroOnly,
  rankZeroWarn,
} from './rank-zero';
export { TrainingSpikeException } from './spikes';
export { Throughput } from './throughput';
