// The machinery of jobs, which loads at a Trainer's first call.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { jobChannels } from './diagnostics';
export { isInJob, TrainingJob } from './training-job';
