// A file that guard.test.ts runs in a jest of its own. The assertions that are marked never run.
function expectPositive(value: number): void {
  expect(value).toBeGreaterThan(0);
}

test('a method', () => {
  const hooks = {
    called() {
      expectPositive(1);
    },
    forgotten() {
      expect(1).toBe(2); // never
    },
  };
  hooks.called();
});

test('a mock that calls a helper', () => {
  const hook = jest.fn(() => expectPositive(0)); // never
  expect(hook).not.toHaveBeenCalled();
});

async function expectLater(value: number): Promise<void> {
  expect(await Promise.resolve(value)).toBe(value);
}

test('a callback that has returned before its helper asserts', async () => {
  await Promise.all([1].map((value) => expectLater(value)));
});
