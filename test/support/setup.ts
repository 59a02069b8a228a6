// Runs before each test file. It fails a test that asserts nothing or leaks, and a file with assertions that never
// ran. What a `beforeAll` makes may last until the `afterAll` of its `describe`.
import type { Event, State } from 'jest-circus';
import { recordAssertions } from './guard/assertions';
import { LeakGuard } from './guard/leaks';

// In a terminal, jest sets this for its workers. The programs that tests start would then colour what they print.
delete process.env.FORCE_COLOR;
// Only interop tests download. With this variable, each Node that a test starts would first parse every certificate.
if (!('LIVE_REFERENCE' in globalThis)) delete process.env.NODE_EXTRA_CA_CERTS;

beforeEach(() => expect.hasAssertions());
const unrunAssertions = recordAssertions(expect.getState().testPath!);
const leaks = new LeakGuard();
let hasSkipped = false;
let hasFailed = false;

async function onTestEvent(event: Event, state: State): Promise<void> {
  const fail = (errors: unknown[], opening: string, faults: string[]): void => {
    if (faults.length === 0) return;
    const message = `${opening}\n${faults.map((fault) => `  - ${fault}`).join('\n')}`;
    errors.push(Object.assign(new Error(message), { stack: message }));
  };
  switch (event.name) {
    case 'run_describe_start':
    case 'test_started':
      return leaks.enter();
    case 'test_done':
      fail(event.test.errors, 'The test left behind:', await leaks.leave());
      hasFailed ||= event.test.errors.length > 0;
      return;
    case 'run_describe_finish': {
      const block = event.describeBlock.parent ? `'${event.describeBlock.name}'` : 'the file';
      return fail(state.unhandledErrors, `The fixtures of ${block} left behind:`, await leaks.leave());
    }
    case 'test_skip':
      hasSkipped = true;
      return;
    case 'run_finish':
      // A failure cuts a test short, and a name pattern may choose only some rows of a table.
      if (hasFailed || state.testNamePattern || state.hasFocusedTests) return;
      return fail(state.unhandledErrors, 'These assertions never ran:', unrunAssertions(!hasSkipped));
    case 'teardown':
      return leaks.close();
  }
}

Object.assign(globalThis, { onTestEvent });
