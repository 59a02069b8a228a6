// `torch.export.load`.
import { types } from 'node:util';
import { bindArguments, type Arguments } from '../common/arguments';
import { withInputFile, ZipReader, type LoadOptions, type PathLike } from '../serialization';
import { corrupt } from '../serialization/input-file';
import { checkMapLocation } from '../serialization/storage';
import type { Tensor } from '../tensor';
import { readProgram, readTensors } from './archive';
import { ExportedModule } from './exported-module';
import { assignOwners } from './ownership';
import { moduleNames, populate } from './submodules';

type Options = Pick<LoadOptions, 'mapLocation'>;

/** What JSON that does not parse ends in, and values that the tensors and modules made from it refuse. */
const MALFORMED = ['SyntaxError', 'TypeError', 'RangeError'];

/**
 * Reads a file that Python's `torch.export.save` wrote, as a module that can be run and trained. An operator
 * that cannot run, or one that touches files, is a `FileFormatError` here and not at the first call.
 *
 * @example
 * const resnet = await torch.export.load('resnet18.pt2');
 * F.crossEntropy(resnet.train().forward(images), labels).backward();
 */
export async function load<Inputs extends unknown[] = unknown[], Output = Tensor>(
  file: PathLike,
  ...args: Arguments<Options, ['mapLocation']>
): Promise<ExportedModule<Inputs, Output>> {
  const call = 'torch.export.load';
  const { mapLocation } = bindArguments<Options>(call, args, { mapLocation: null });
  const place = checkMapLocation(call, mapLocation);
  return withInputFile(call, file, async (input) => {
    const zip = await ZipReader.open(input);
    const tensors = new Map<string, Tensor>();
    try {
      const program = await readProgram(zip);
      await readTensors(zip, program, place, tensors);
      const specs = structuredClone(program.graph_module.signature.input_specs);
      const names = moduleNames(program, tensors.keys());
      const roles = assignOwners(program, tensors, names);
      const module = new ExportedModule<Inputs, Output>(program);
      populate(module, names, tensors, roles, specs);
      return module;
    } catch (error) {
      for (const tensor of tensors.values()) tensor.dispose();
      throw types.isNativeError(error) && MALFORMED.includes(error.name) ? corrupt(error.message) : error;
    }
  });
}
