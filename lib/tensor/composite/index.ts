// The functions of `torch` that are not one operator each: PyTorch writes them in Python or in its binding.
import './methods';

export * from './constants';
export * from './contractions';
export * from './conversions';
export * from './decompositions';
export * from './limits';
export {
  atleast1d,
  atleast2d,
  atleast3d,
  blockDiag,
  broadcastShapes,
  broadcastTensors,
  cartesianProd,
  meshgrid,
  split,
  unravelIndex,
  type MeshgridOptions,
} from './shapes';
export * from './stft';
export {
  nonzero,
  unique,
  uniqueConsecutive,
  type UniqueConsecutiveOptions,
  type UniqueOptions,
} from './unique';
