// Gives Tensor its generated methods, and those that PyTorch spells as properties.
import { camelCase } from '../common/names';
import { operator } from './dispatch/operator';
import { methodOperators, type GeneratedMethods } from './generated/methods';
import { defineMethods, type Tensor } from './tensor';

declare module './tensor' {
  interface Tensor extends GeneratedMethods {
    /** The tensor with its dimensions reversed. */
    readonly T: Tensor;
    /** The conjugate transpose of a matrix. */
    readonly H: Tensor;
    /** The tensor with its last two dimensions swapped. */
    readonly mT: Tensor;
    /** The conjugate of `mT`. */
    readonly mH: Tensor;
    /** The real parts, as a view. */
    readonly real: Tensor;
    /** The imaginary parts of a complex tensor, as a view. */
    readonly imag: Tensor;
    /** Whether `retainGrad()` has made backward fill `grad`, though the tensor is not a leaf. */
    readonly retainsGrad: boolean;
  }
}

const properties = {
  T: 'numpy_T',
  H: 'matrix_H',
  mT: 'mT',
  mH: 'mH',
  real: 'real',
  imag: 'imag',
  retainsGrad: 'retains_grad',
};

function method(name: string, key: string): (this: Tensor) => unknown {
  return operator(name, { label: `Tensor.${key}`, asMethod: true });
}

const members = {};
for (const name of methodOperators) {
  const key = camelCase(name);
  Object.defineProperty(members, key, { value: method(name, key), writable: true, configurable: true });
}
for (const [key, name] of Object.entries(properties)) {
  Object.defineProperty(members, key, { get: method(name, key), configurable: true });
}
defineMethods(members);
