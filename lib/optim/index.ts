// `optim`: PyTorch's optimizers and learning-rate schedulers.
export { Adadelta, type AdadeltaOptions } from './adadelta';
export { Adagrad, type AdagradOptions } from './adagrad';
export { Adam, AdamW, type AdamOptions, type AdamWOptions } from './adam';
export { LBFGS, type LBFGSOptions } from './lbfgs';
export * as lrScheduler from './lr-scheduler';
export { Optimizer } from './optimizer';
export type { OptimizerParams, ParamGroup, ParamGroupInput, Params } from './param-groups';
export { RMSprop, type RMSpropOptions } from './rmsprop';
export { SGD, type SGDOptions } from './sgd';
export type { OptimizerState, ParamState } from './state';
export type { OptimizerStateDict } from './state-dict';
