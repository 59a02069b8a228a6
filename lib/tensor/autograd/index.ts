// `torch.autograd`.
export { detectAnomaly, isAnomalyEnabled, setDetectAnomaly } from './anomaly';
export { backward, grad, type BackwardOptions, type GradOptions } from './backward';
export { CustomFunction as Function, FunctionCtx } from './function';
export { queueCallback, type RemovableHandle } from './hooks';
