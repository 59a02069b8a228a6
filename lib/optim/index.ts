// `optim`: PyTorch's optimizers and learning-rate schedulers.
import { deferExports } from '../common/lazy';
import { registerBuiltIns } from '../serialization';
import { Adadelta } from './adadelta';
import { Adagrad } from './adagrad';
import { Adam, AdamW } from './adam';
import { LBFGS } from './lbfgs';
import { Optimizer } from './optimizer';
import { RMSprop } from './rmsprop';
import { SGD } from './sgd';

export { Adadelta, Adagrad, Adam, AdamW, LBFGS, Optimizer, RMSprop, SGD };
export type { AdadeltaOptions } from './adadelta';
export type { AdagradOptions } from './adagrad';
export type { AdamOptions, AdamWOptions } from './adam';
export type { LBFGSOptions } from './lbfgs';
export type { OptimizerParams, ParamGroup, ParamGroupInput, Params } from './param-groups';
export type { RMSpropOptions } from './rmsprop';
export type { SGDOptions } from './sgd';
export type { OptimizerState, ParamState } from './state';
export type { OptimizerStateDict } from './state-dict';

registerBuiltIns('optim', { Adadelta, Adagrad, Adam, AdamW, LBFGS, Optimizer, RMSprop, SGD });

deferExports(module);
export { Adafactor, type AdafactorOptions } from './adafactor';
export {
  Adamax,
  NAdam,
  RAdam,
  type AdamaxOptions,
  type NAdamOptions,
  type RAdamOptions,
} from './adam-variants';
export * as lrScheduler from './lr-scheduler';
export { Muon, type MuonOptions } from './muon';
