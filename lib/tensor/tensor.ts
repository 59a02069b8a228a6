// The Tensor class and its properties. Its operators are added by `methods.ts`, and the other files of this
// folder each add the methods of their own subject.
import { checkChoice } from '../common/arguments';
import { describe, isPlainObject, summary } from '../common/values';
import { dtypeOfCode, dtypeSize, isComplexDType, isFloatDType, memoryFormats } from './dtype';
import type { Device, DType, MemoryFormat } from './dtype';
import { Owned } from './memory/ownership';
import { native, type Handle } from './native';

const issued = Symbol('issued');

/** A dimension, by position or by name. */
type Dimension = number | { dim: number };
const indexOf = (dim: Dimension): number => (isPlainObject(dim) ? dim.dim : dim);

/** A multi-dimensional array in libtorch. Make one with `torch.tensor`, `torch.zeros` and their kin. */
export class Tensor extends Owned {
  /** Names the object last given out for the gradient, without keeping it alive. */
  #gradHandle: Handle = 0;

  /** Not for users: tensors come from `torch.tensor` and the operators. */
  constructor(handle: Handle, proof: typeof issued) {
    if (proof !== issued)
      throw new TypeError('Tensor cannot be constructed: use torch.tensor(data) or torch.empty(shape).');
    super(handle);
  }

  /** The size of each dimension. */
  get shape(): number[] {
    // Copied, because the addon's arrays belong to another realm under jest.
    return [...native.shape(this.handle)];
  }

  /** The number of dimensions. */
  get ndim(): number {
    return native.dim(this.handle);
  }

  /** The type of the elements. */
  get dtype(): DType {
    return dtypeOfCode(native.dtype(this.handle));
  }

  /** Where the elements are. */
  get device(): Device {
    return native.device(this.handle) as Device;
  }

  /** Whether the elements are on a CUDA device. */
  get isCuda(): boolean {
    return this.device.startsWith('cuda');
  }

  /** Whether the tensor is stored otherwise than densely, as the gradient of a sparse embedding is. */
  get isSparse(): boolean {
    return native.layout(this.handle) !== 0;
  }

  /** The shape, or the size of one dimension. */
  size(): number[];
  size(dim: Dimension): number;
  size(dim?: Dimension): number | number[] {
    return dim === undefined ? this.shape : native.size(this.handle, indexOf(dim));
  }

  /** The step between elements in storage, for every dimension or for one. */
  stride(): number[];
  stride(dim: Dimension): number;
  stride(dim?: Dimension): number | number[] {
    return dim === undefined ? [...native.strides(this.handle)] : native.stride(this.handle, indexOf(dim));
  }

  /** The number of dimensions. */
  dim(): number {
    return native.dim(this.handle);
  }

  /** The number of elements. */
  numel(): number {
    return native.numel(this.handle);
  }

  /** The bytes in one element. */
  elementSize(): number {
    return dtypeSize(this.dtype);
  }

  /** Whether the elements are real floating-point numbers. */
  isFloatingPoint(): boolean {
    return isFloatDType(this.dtype);
  }

  /** Whether the elements are complex numbers. */
  isComplex(): boolean {
    return isComplexDType(this.dtype);
  }

  /** Whether the elements lie densely in the given order. */
  isContiguous({ memoryFormat = 'contiguous_format' }: { memoryFormat?: MemoryFormat } = {}): boolean {
    const format = checkChoice('Tensor.isContiguous', 'memory format', memoryFormat, memoryFormats);
    return native.isContiguous(this.handle, memoryFormats.indexOf(format));
  }

  /** @internal Whether the two have one dtype, device and shape, and their elements lie in the same order. */
  isLaidOutLike(other: Tensor): boolean {
    return native.isLaidOutLike(this.handle, handleOf('Tensor.isLaidOutLike', other));
  }

  /** The place of the first element in storage, counted in elements. */
  storageOffset(): number {
    return native.storageOffset(this.handle);
  }

  /** A value that two live tensors have in common exactly when they share storage. */
  get storageId(): number | bigint {
    return native.storageId(this.handle);
  }

  /** The whole of the tensor's storage, as a uint8 tensor that shares it. */
  storageBytes(): Tensor {
    return adopt(native.storageBytes(this.handle));
  }

  /** Whether autograd records operations on this tensor. */
  get requiresGrad(): boolean {
    return native.requiresGrad(this.handle);
  }

  set requiresGrad(required: boolean) {
    native.setRequiresGrad(this.handle, required);
  }

  /** Sets `requiresGrad`, and returns the tensor. */
  requiresGrad_(required: boolean | { requiresGrad: boolean } = true): this {
    this.requiresGrad = isPlainObject(required) ? required.requiresGrad : required;
    return this;
  }

  /** Whether the tensor has no recorded history. */
  get isLeaf(): boolean {
    return native.isLeaf(this.handle);
  }

  /** The graph node that made this tensor, or `null` for a leaf. */
  get gradFn(): { readonly name: string } | null {
    const name = native.gradFnName(this.handle);
    return name === null ? null : { name };
  }

  /** The same elements, outside the graph. Assigning swaps the tensor's contents and keeps its identity. */
  get data(): Tensor {
    return adopt(native.data(this.handle));
  }

  set data(data: Tensor) {
    native.setData(this.handle, handleOf('Tensor.data', data));
  }

  /** The accumulated gradient, or `null`. No scope frees it. */
  get grad(): Tensor | null {
    const found = native.grad(this.handle, this.#gradHandle);
    return typeof found === 'number' ? adopt((this.#gradHandle = found)).keep() : (found as Tensor | null);
  }

  set grad(gradient: Tensor | null) {
    native.setGrad(this.handle, gradient == null ? null : handleOf('Tensor.grad', gradient));
  }

  /** Refuses to act as a number, which would make `loss < best` silently false. */
  [Symbol.toPrimitive](hint: string): string {
    if (hint === 'string') return this.toString();
    throw new TypeError(
      'A tensor is not a JavaScript number. Use tensor.item() for its value, methods such as mul() and lt() for arithmetic, or String(tensor) for its text.',
    );
  }

  /** @internal */
  [summary](): string {
    if (this.isDisposed) return 'a freed tensor';
    const { device } = this;
    return `${this.dtype}[${this.shape.join(', ')}]${device === 'cpu' ? '' : ` on ${device}`}`;
  }
}

/** Each is called with every new parameter. */
export const parameterWatchers = new Set<(parameter: Parameter) => void>();

/** A tensor that a module registers as trainable. No scope frees it. */
export class Parameter extends Tensor {
  /** Makes the type nominal, so that assigning a plain tensor to a layer's weight does not compile. */
  declare private readonly isParameter: true;

  /** Shares the elements of `data`, without its history. */
  constructor(data: Tensor, requiresGrad: boolean | { requiresGrad?: boolean } = true) {
    super(native.data(handleOf('nn.Parameter', data)), issued);
    this.keep();
    this.requiresGrad = typeof requiresGrad === 'object' ? (requiresGrad.requiresGrad ?? true) : requiresGrad;
    for (const watcher of parameterWatchers) watcher(this);
  }
}

/** The tensor for a handle that the addon has just issued. */
export function adopt(handle: Handle): Tensor {
  return new Tensor(handle, issued);
}

/** {@link adopt} for a tensor that may be absent. */
export function adoptOrNull(handle: Handle | null): Tensor | null {
  return handle === null ? null : adopt(handle);
}

/** The gradient of `leaf` in an object of the caller's own, which the open scope frees. For the library's passes over all gradients. */
export function gradientOf(leaf: Tensor): Tensor | null {
  return adoptOrNull(native.grad(leaf.handle, 0) as Handle | null);
}

/** The handle of `value`, which must be a tensor. `call` opens the error if it is not. */
export function handleOf(call: string, value: unknown): Handle {
  if (value instanceof Tensor) return value.handle;
  throw new TypeError(`${call}: expected a tensor, received ${describe(value)}.`);
}

/** Adds methods and getters to every tensor. Declare their types by augmenting the `Tensor` interface. */
export function defineMethods(methods: Partial<Tensor> & ThisType<Tensor>): void {
  for (const key of Reflect.ownKeys(methods)) {
    const descriptor = Object.getOwnPropertyDescriptor(methods, key);
    Object.defineProperty(Tensor.prototype, key, { ...descriptor, enumerable: false });
  }
}

// Python's spelling would add a property that nothing reads, and leave a layer training that was meant to be frozen.
Object.defineProperty(Tensor.prototype, 'requires_grad', {
  set() {
    throw new TypeError(
      "Tensor.requires_grad: names are camelCase here, not snake_case: write 'requiresGrad'.",
    );
  },
});
