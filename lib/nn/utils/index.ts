// `nn.utils`.
import { deferExports } from '../../common/lazy';

export {
  clipGradNorm_,
  clipGradsWithNorm_,
  clipGradValue_,
  getTotalNorm,
  type NormOptions,
  type Tensors,
} from './clip-grad';
export * from './parameter-vector';
export * as rnn from './rnn';

deferExports(module);
export * as parametrizations from './parametrizations';
export * as parametrize from './parametrize';
