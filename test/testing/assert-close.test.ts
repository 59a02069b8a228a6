import { torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const t = torch.tensor;

test('accepts what is within the tolerance of the dtype', () => {
  expect(() =>
    assertClose({ a: [t([1, 2]), 0.1 + 0.2, 'x'] }, { a: [t([1, 2.000001]), 0.3, 'x'] }),
  ).not.toThrow();
  expect(() => assertClose(t([NaN]), t([NaN]), { equalNan: true })).not.toThrow();
});

test.each<[unknown, unknown, RegExp]>([
  [{ a: [t([1, 2])] }, { a: [t([1, 3])] }, /at \[a]\[0], 1 of 2 elements .* index 1, is 2 where 3/],
  [t([1]), t([[1]]), /received float32\[1], expected float32\[1, 1]/],
  [t([1]), t([1n]), /expected int64/],
  [t([NaN]), t([NaN]), /1 of 1/],
  [t([2n ** 60n]), t([2n ** 60n + 1n]), /1 of 1/],
  [[1], [1, 2], /'1' is missing/],
  [null, t(1), /received null/],
])('says how pair %# differs', (actual, expected, message) => {
  expect(() => assertClose(actual, expected)).toThrow(message);
});
