// The `torch` namespace, gathered from the layers that supply it.
import { deferExports } from './common/lazy';

export * from './tensor/api';
export { compile, type CompileOptions } from './nn/compile';
export * as amp from './amp';
export * as distributed from './distributed/api';
export {
  load,
  loadSafetensors,
  loadSafetensorsMetadata,
  save,
  saveSafetensors,
  tuple,
} from './serialization';
export type {
  FileOrBytes,
  LoadOptions,
  LoadSafetensorsOptions,
  MapLocation,
  PathLike,
  SaveSafetensorsOptions,
} from './serialization';
export * as nn from './nn';
export * as optim from './optim';

deferExports(module);
export * as distributions from './distributions';
export * as export from './export';
export * as profiler from './profilers/operators';
