import { milliseconds } from '#lib/common/duration';

test('a part of a duration that is undefined counts as left out', () => {
  expect(milliseconds({ hours: 1, minutes: undefined })).toBe(3_600_000);
});

test('a duration whose only part is undefined is none, and not zero', () => {
  expect(milliseconds({ hours: undefined })).toBeNaN();
});
