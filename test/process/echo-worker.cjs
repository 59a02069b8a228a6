// The entry file of a thread that does what each request names.
const { serve, Transfer } = require('#lib/process/index');
const { setTimeout: sleep } = require('node:timers/promises');

let given;
const actions = {
  echo: (value) => value,
  later: (value) => sleep(50, value),
  never: () => new Promise(() => undefined),
  throw: (message) => {
    throw Object.assign(new RangeError(message, { cause: new Error('the root') }), { code: 'E_TEST' });
  },
  function: () => () => undefined,
  give: () => new Transfer((given = Uint8Array.of(1, 2, 3))),
  lengthOfGiven: () => given.length,
  exit: (code) => process.exit(code),
  crash: (message) =>
    new Promise(() =>
      process.nextTick(() => {
        throw new Error(message);
      }),
    ),
  /** Raises `flag` just after its answer is sent. */
  answerThenRaise: (flag) =>
    process.nextTick(() => {
      Atomics.store(flag, 0, 1);
      Atomics.notify(flag, 0);
    }),
};
serve(([action, argument]) => actions[action](argument));
