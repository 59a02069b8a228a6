// Files and travel: PyTorch's archives, safetensors, and objects sent to other threads and processes.
import { Complex, Float, Generator, type Tensor } from '../tensor';
import { defineTravel, registerBuiltIns } from './built-ins';

export { writeAtomically, type Contents } from './atomic-write';
export { checkWritable } from './folders';
export {
  FileFormatError,
  withInputFile,
  type FileOrBytes,
  type InputFile,
  type PathLike,
} from './input-file';
export { load, type LoadOptions } from './load';
export { isPlaceholder, tuple } from './python/types';
export { loadSafetensors, loadSafetensorsMetadata, saveSafetensors } from './safetensors';
export type { LoadSafetensorsOptions, SaveSafetensorsOptions } from './safetensors';
export { save } from './save';
export type { MapLocation } from './storage';
export { defineTravel, registerBuiltIns, type Class, type TravelRules } from './built-ins';
export type { Reconstructible } from './travel/construction';
export { deserialize, serialize, type DeserializeOptions, type SerializeOptions } from './travel/serialize';
export { refuseDuringImport } from './travel/sources';
export { formatYaml } from './yaml';
export { ZipReader } from './zip-reader';

registerBuiltIns('torch', { Complex, Float, Generator });
defineTravel<Generator, Tensor>(Generator, {
  staysBehind: ['native'],
  getState: (generator) => generator.getState(),
  setState: (generator, state) =>
    void Object.assign(generator, new Generator(generator.device).setState(state)),
});
