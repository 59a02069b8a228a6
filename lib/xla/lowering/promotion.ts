// PyTorch's type promotion, and the dtypes in which rules compute.
import { dtypeSize, isFloatDType, type DType } from '../../tensor';
import type { Call, Rules } from './rule';
import { Value } from './value';

/** An operand, as promotion sees it. */
export interface Promotable {
  dtype: DType;
  kind: 'tensor' | 'scalar tensor' | 'number';
}

const categoryOf = (dtype: DType): number => (isFloatDType(dtype) ? 2 : dtype === 'bool' ? 0 : 1);

/** The smallest dtype that holds both `a` and `b`, as `torch.promoteTypes` gives it. */
export function promoteTypes(a: DType, b: DType): DType {
  if (categoryOf(a) !== categoryOf(b)) return categoryOf(a) > categoryOf(b) ? a : b;
  if (dtypeSize(a) !== dtypeSize(b)) return dtypeSize(a) > dtypeSize(b) ? a : b;
  return a === b ? a : isFloatDType(a) ? 'float32' : 'int16';
}

/** As `torch.resultType`: a scalar tensor counts only if it is of a higher category than the others, and a number after that. */
export function resultType(operands: readonly Promotable[]): DType {
  const ofKind = (kind: Promotable['kind']): DType =>
    operands
      .filter((operand) => operand.kind === kind)
      .reduce<DType>((a, b) => promoteTypes(a, b.dtype), 'bool');
  const number = ofKind('number');
  const ranked: DType[] = [
    ofKind('tensor'),
    ofKind('scalar tensor'),
    isFloatDType(number) ? 'float32' : number,
  ];
  return ranked.reduce((stronger, weaker) => (categoryOf(weaker) > categoryOf(stronger) ? weaker : stronger));
}

/** The dtype in which kernels compute with `dtype`: they round to 16 bits only at the end. */
export function wideOf(dtype: DType): DType {
  return isFloatDType(dtype) ? promoteTypes(dtype, 'float32') : dtype;
}

export function widen(value: Value): Value {
  return value.to(wideOf(value.dtype));
}

/** `rules` that get each tensor or scalar, unless it is in a list, through the conversion that `choose` gives. */
function converting<Arguments extends object>(
  rules: Rules<Arguments>,
  choose: (call: Call) => (value: Value) => Value,
): Rules<Arguments> {
  const converted: Rules<Arguments> = {};
  for (const [name, rule] of Object.entries(rules)) {
    converted[name] = (args, call) => {
      const convert = choose(call);
      const get = (target: Arguments, key: string): unknown => {
        const argument: unknown = Reflect.get(target, key);
        return argument instanceof Value ? convert(argument) : argument;
      };
      return rule(new Proxy(args, { get }), call);
    };
  }
  return converted;
}

/** `rules` whose floats have at least 32 bits. */
export function widened<Arguments extends object>(rules: Rules<Arguments>): Rules<Arguments> {
  return converting(rules, () => widen);
}

/** `rules` whose tensors and scalars all have the dtype in which the result is computed. */
export function promoted<Arguments extends object>(rules: Rules<Arguments>): Rules<Arguments> {
  return converting(rules, (call) => {
    const dtype = wideOf(promoteTypes(call.commonDtype(), call.result.dtype));
    return (value) => value.to(dtype);
  });
}

/** `rules` whose tensors and scalars are rounded to their common dtype, whatever that of the result. */
export function compared<Arguments extends object>(rules: Rules<Arguments>): Rules<Arguments> {
  return converting(rules, (call) => (value) => value.to(call.commonDtype()));
}
