import { drive, idle, run, runNow, wait, within, type Task } from '#lib/common/task';

function* sum(...terms: (number | Promise<number>)[]): Task<number> {
  let total = 0;
  for (const term of terms) total += yield* wait(term);
  return total;
}

test('a task that meets no promise ends synchronously', () => {
  expect(run(sum(1, 2))).toBe(3);
});

test('a task goes on with the value of a promise', async () => {
  await expect(run(sum(1, Promise.resolve(2), 3))).resolves.toBe(6);
});

test('a rejection is thrown where the task waits', async () => {
  function* recover(): Task<unknown> {
    try {
      return yield* sum(Promise.reject(new Error('lost')));
    } catch (error) {
      return error;
    }
  }
  await expect(run(recover())).resolves.toEqual(new Error('lost'));
});

test('drive turns a synchronous failure into a rejection', async () => {
  const failing = within(() => {
    throw new Error('at once');
  }, sum());
  await expect(drive(failing)).rejects.toThrow('at once');
});

test('within is left at every suspension', async () => {
  const events: string[] = [];
  function* steps(): Task {
    events.push('first');
    yield idle;
    events.push('second');
  }
  await run(
    within((stretch) => {
      events.push('enter');
      const result = stretch();
      events.push('leave');
      return result;
    }, steps()),
  );
  expect(events).toEqual(['enter', 'first', 'leave', 'enter', 'second', 'leave']);
});

test('runNow handles the rejection of a promise that it refuses', () => {
  const then = jest.fn();
  const promise = { then } as unknown as Promise<number>;
  expect(() => runNow(sum(promise), () => new Error('must not wait'))).toThrow('must not wait');
  expect(then).toHaveBeenCalledWith(undefined, expect.any(Function));
});

test('runNow refuses a task that waits', () => {
  expect(() => runNow(sum(Promise.resolve(1)), () => new Error('must not wait'))).toThrow('must not wait');
});
