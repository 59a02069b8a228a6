// Operators that fill a tensor, or copy one.
import { isFloatDType } from '../../../tensor';
import type { Rule, Rules } from '../rule';
import type { Operand, Value } from '../value';

type Arguments = Record<'self' | 'src' | 'value' | 'fillValue' | 's' | 'end', Value> &
  Partial<Record<'start' | 'step', Value>>;

/** The rule of an operator that gives every element one value. It may take its shape from a tensor. */
function filling(choose: (args: Arguments) => Operand): Rule<Arguments> {
  return (args, call) => {
    call.implied('self', 'size');
    return call.builder.scalar(0, call.result.dtype).like(choose(args));
  };
}

const zeros = filling(() => 0);
const ones = filling(() => 1);
const full = filling(({ fillValue }) => fillValue);
const copy = ({ self }: Arguments): Value => self;

export const creation: Rules<Arguments> = {
  zero: zeros,
  zeros,
  zeros_like: zeros,
  new_zeros: zeros,
  ones,
  ones_like: ones,
  new_ones: ones,
  full,
  full_like: full,
  new_full: full,
  fill: filling(({ value }) => value),
  scalar_tensor: filling(({ s }) => s),
  clone: copy,
  _to_copy: copy,
  copy: ({ src }, { result }) => src.expand(result.shape),
  arange({ start, step }, call) {
    call.implied('end');
    const { shape, dtype } = call.result;
    const positions = call.builder.iota(shape, 0, isFloatDType(dtype) ? 'float64' : 'int64');
    return positions.mul(step ?? 1).add(start ?? 0);
  },
  linspace({ start, end }, call) {
    call.implied('steps');
    const positions = call.builder.iota(call.result.shape, 0, 'float64');
    return positions
      .div(Math.max(positions.count - 1, 1))
      .mul(end.to('float64').sub(start!))
      .add(start!);
  },
  eye(_, call) {
    call.implied('n', 'm');
    return call.builder.iota(call.result.shape, 0).eq(call.builder.iota(call.result.shape, 1));
  },
};
