// Applies a default dtype other than float32, where libtorch would apply its own.
import { isArray } from '../../common/values';
import { isComplexDType, isFloatDType, type FloatDType } from '../dtype';
import { forEachTensor } from '../nested';
import { Complex, toNativeScalar, type Scalar } from '../scalar';
import { scope } from '../memory';
import { Tensor } from '../tensor';
import type { Signature } from './signature';

/** Parameters whose integers or booleans select elements, and are not operands. */
const selectors = /^(condition|mask|index|indices)$/;

/** `where` between two numbers, which has no operand to convert. */
function chooseNumbers(dtype: FloatDType, values: unknown[]): Tensor {
  const [condition, chosen, other] = values as [Tensor, Scalar, Scalar];
  return condition.newFull(condition.shape, other, { dtype }).maskedFill_(condition, chosen);
}

/**
 * Calls `run` with `values`, changed where needed so that the result is `dtype` and not float32. A factory is
 * told the dtype. Any other operator shows by its result that it promoted integers, and runs again on
 * converted ones, so the rule holds for all operators without a list of them.
 */
export function runWithDefault(
  dtype: FloatDType,
  name: string,
  { parameters }: Signature,
  values: unknown[],
  run: (values: unknown[]) => unknown,
): unknown {
  const tensors: Tensor[] = [];
  forEachTensor(values, (tensor) => tensors.push(tensor));
  const place = parameters.findIndex((parameter) => parameter.name === 'dtype');
  const isInexact = (tensor: Tensor): boolean => isFloatDType(tensor.dtype) || isComplexDType(tensor.dtype);
  if (values[place] != null || tensors.some(isInexact)) return run(values);

  const complexDtype = dtype === 'float64' ? 'complex128' : 'complex64';
  if (tensors.length === 0 && parameters[place]?.default === 'None') {
    const counts = name === 'arange' && !values.some((value) => typeof toNativeScalar(value) === 'number');
    if (counts) return run(values);
    const complex = values.some((value) => value instanceof Complex);
    const changed = values.slice();
    changed[place] = complex ? complexDtype : dtype;
    return run(changed);
  }

  return scope(() => {
    const result = run(values);
    if (result === 'float32' && name === 'result_type') return dtype;
    const first = isArray(result) ? result[0] : result;
    if (!(first instanceof Tensor) || tensors.includes(first)) return result;
    const promoted = first.dtype === 'float32' ? dtype : first.dtype === 'complex64' && complexDtype;
    if (!promoted) return result;
    if (name === 'where' && tensors.length === 1 && promoted === dtype) return chooseNumbers(dtype, values);
    const convert = (value: unknown): unknown =>
      isArray(value) ? value.map(convert) : value instanceof Tensor ? value.to(dtype) : value;
    const converted = values.map((value, i) => (selectors.test(parameters[i].name) ? value : convert(value)));
    const again = run(converted);
    return again instanceof Tensor ? again.to(promoted) : again;
  });
}
