// Comparisons, booleans and bits, and the choice of elements by a mask.
import { compared } from '../promotion';
import type { Rules } from '../rule';
import { limitsOf, type Value } from '../value';

interface Arguments
  extends
    Record<'self' | 'other' | 'condition' | 'mask' | 'value' | 'element' | 'testElement', Value>,
    Partial<Record<'elements' | 'testElements', Value>>,
    Record<'nan' | 'posinf' | 'neginf', Value | null> {
  invert: boolean;
  assertMsg?: string;
}

/** The largest finite number of each floating dtype. */
const LARGEST: Record<string, number> = {
  float16: 65504,
  bfloat16: (2 - 2 ** -7) * 2 ** 127,
  float32: (2 - 2 ** -23) * 2 ** 127,
  float64: Number.MAX_VALUE,
};

const truth = (x: Value): Value => x.to('bool');
const equalsLimit = (x: Value, end: 0 | 1): Value => x.eq(limitsOf(x.dtype)[end]).and(x.isFloat);
const shiftLeft = ({ self, other }: Arguments): Value => self.map('shift_left', other);
const shiftRight = ({ self, other }: Arguments): Value =>
  self.map(self.dtype.startsWith('u') ? 'shift_right_logical' : 'shift_right_arithmetic', other);

export const logic: Rules<Arguments> = {
  ...compared<Arguments>({
    eq: ({ self, other }) => self.eq(other),
    ne: ({ self, other }) => self.ne(other),
    lt: ({ self, other }) => self.lt(other),
    le: ({ self, other }) => self.le(other),
    gt: ({ self, other }) => self.gt(other),
    ge: ({ self, other }) => self.ge(other),
    bitwise_and: ({ self, other }) => self.and(other),
    bitwise_or: ({ self, other }) => self.or(other),
    bitwise_xor: ({ self, other }) => self.map('xor', other),
    bitwise_not: ({ self }) => self.not(),
    bitwise_left_shift: shiftLeft,
    bitwise_right_shift: shiftRight,
    __lshift__: shiftLeft,
    __rshift__: shiftRight,
    isin(args, call) {
      call.implied('assumeUnique');
      // Either may be a number, which goes by the singular.
      const [elements, testElements] = [args.elements ?? args.element, args.testElements ?? args.testElement];
      return elements.reshape([elements.count, 1]).eq(testElements.flatten()).amax(1).ne(args.invert);
    },
  }),
  logical_and: ({ self, other }) => truth(self).and(other),
  logical_or: ({ self, other }) => truth(self).or(other),
  logical_xor: ({ self, other }) => truth(self).ne(other),
  logical_not: ({ self }) => truth(self).not(),
  isnan: ({ self }) => self.isNaN(),
  isinf: ({ self }) => equalsLimit(self.abs(), 1),
  isneginf: ({ self }) => equalsLimit(self, 0),
  isposinf: ({ self }) => equalsLimit(self, 1),
  nan_to_num: ({ self, nan, posinf, neginf }) =>
    self
      .fill(self.isNaN(), nan ?? 0)
      .fill(equalsLimit(self, 1), posinf ?? LARGEST[self.dtype] ?? 0)
      .fill(equalsLimit(self, 0), neginf ?? -(LARGEST[self.dtype] ?? 0)),
  where: ({ condition, self, other }, { result }) => self.to(result.dtype).where(condition, other),
  masked_fill: ({ self, mask, value }) => self.fill(mask, value),
  _assert_async({ self, assertMsg }, call) {
    call.check(
      truth(self).not(),
      'RuntimeError',
      assertMsg ?? 'Expected Tensor with single nonzero value, but got zero',
    );
    return [];
  },
};
