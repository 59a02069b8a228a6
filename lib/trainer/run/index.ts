// One call of a Trainer. The loops behind it load at the first call, so a program that only serves never pays for them.
import { deferExports } from '../../common/lazy';

deferExports(module);
export { EvaluationRun, PredictionRun } from './evaluate';
export { FitRun } from './fit';
export { RunParts } from './parts';
export { Run } from './run';
