// A file that guard.test.ts runs in a jest of its own. It has a skipped test, whose assertions need not run.
test.skip('skipped', () => {
  [1].forEach((item) => expect(item).toBe(1));
});

test('a callback for an empty list', () => {
  const items: number[] = [];
  items.forEach((item) => expect(item).toBe(1)); // never
  expect(items).toBeDefined();
});
