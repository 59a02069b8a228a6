// `nn.utils`.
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
