// Moving and casting a module's tensors. A parameter keeps its identity and has its contents swapped, so that
// ties, optimizers and hooks go on pointing at it.
import { bindArguments, required } from '../common/arguments';
import {
  emptyLike,
  gradientOf,
  isComplexDType,
  isFloatDType,
  noGrad,
  Parameter,
  parseToArguments,
  scope,
} from '../tensor';
import type { Device, DType, Tensor, ToOptions } from '../tensor';
import { isModule, onNewMemory, replaceTensors, tensorMembers } from './members';
import type { Module } from './module';

/** Where `Module.to` sends a module. `memoryFormat` applies to tensors of four or five dimensions. */
export type ModuleToOptions = Omit<ToOptions, 'copy'>;

/** The arguments of `Module.to`. A tensor stands for its device and dtype. */
export type ModuleToArguments =
  | [options: ModuleToOptions]
  | [target: Device | DType | Tensor, options?: ModuleToOptions]
  | [device: Device, dtype: DType, options?: ModuleToOptions];

/** Gives a tensor's replacement, or the tensor itself if it needs none. */
type Converter = (tensor: Tensor) => Tensor;

/** The converters that hold on to nothing, so that their results can be freed once they are in place. */
const builtIn = new WeakSet<Converter>();
const asBuiltIn = (convert: Converter): Converter => (builtIn.add(convert), convert);

const isInexact = (dtype: DType): boolean => isFloatDType(dtype) || isComplexDType(dtype);

/** The conversion that `Module.to(...args)` asks for. */
export function moveTo(args: ModuleToArguments): Converter {
  const options = parseToArguments('Module.to', args);
  if (options.dtype && !isInexact(options.dtype)) {
    throw new TypeError(`Module.to: the dtype must be floating or complex, received '${options.dtype}'.`);
  }
  return asBuiltIn((tensor) => {
    const device = options.device ?? tensor.device;
    const dtype = options.dtype && isInexact(tensor.dtype) ? options.dtype : tensor.dtype;
    const memoryFormat = [4, 5].includes(tensor.dim()) ? options.memoryFormat : undefined;
    if (device === tensor.device && dtype === tensor.dtype && !memoryFormat) return tensor;
    return tensor.to({ device, dtype, nonBlocking: options.nonBlocking, memoryFormat });
  });
}

/** Casts real floating tensors, and leaves integer and complex ones. */
export function castTo(dtype: DType): Converter {
  return asBuiltIn((tensor) =>
    tensor.isFloatingPoint() && tensor.dtype !== dtype ? tensor.to(dtype) : tensor,
  );
}

/** Gives uninitialised tensors on a device. */
export function emptyOn(options: { device: Device }): Converter {
  const { device } = bindArguments<{ device: Device }>('toEmpty', [options], { device: required });
  return asBuiltIn((tensor) => emptyLike(tensor, { device }));
}

/** Converts `parameter` in place. Only a move on or off the meta device has to return a new one. */
function convertParameter(parameter: Tensor, convert: Converter): Tensor {
  const data = convert(parameter);
  if (data === parameter) return parameter;
  const old = gradientOf(parameter);
  const grad = old && convert(old);
  const inPlace = (data.device === 'meta') === (parameter.device === 'meta');
  if (inPlace) parameter.data = data;
  const converted = inPlace ? parameter : new Parameter(data, parameter.requiresGrad);
  if (grad) converted.grad = grad;
  return converted;
}

/** Converts every parameter, gradient and buffer in and below `module`, each once. */
export function convertModule(module: Module, convert: Converter): void {
  const replacements = new Map<Tensor, Tensor>();
  const members = tensorMembers(module);
  const placeOf = ({ device, dtype }: Tensor): string => device + dtype;
  const before = members.map(({ value }) => placeOf(value));
  for (const tensor of new Set(members.map(({ value }) => value))) {
    const step = (): Tensor =>
      tensor instanceof Parameter ? convertParameter(tensor, convert) : convert(tensor);
    const converted = noGrad(builtIn.has(convert) ? () => scope(step) : step);
    if (converted !== tensor) replacements.set(tensor, converted);
  }
  replaceTensors(module, replacements);
  const moved = members.filter(({ value }, i) => placeOf(replacements.get(value) ?? value) !== before[i]);
  for (const holder of new Set(moved.map(({ holder }) => holder)))
    if (isModule(holder)) holder[onNewMemory]();
}
