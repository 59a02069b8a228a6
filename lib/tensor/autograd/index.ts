// `torch.autograd`.
import { deferExports } from '../../common/lazy';

export { detectAnomaly, isAnomalyEnabled, setDetectAnomaly } from './anomaly';
export { backward, grad, type BackwardOptions, type GradOptions } from './backward';
export { CustomFunction as Function, FunctionCtx } from './function';
export { queueCallback, type RemovableHandle } from './hooks';

deferExports(module);
export * as functional from './functional';
export {
  gradcheck,
  GradcheckError,
  gradgradcheck,
  type GradcheckOptions,
  type GradgradcheckOptions,
} from './gradcheck';
