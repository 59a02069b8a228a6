// Jest's Node environment, which also passes the runner's events to `setup.ts`. Jest's hooks cannot do its work:
// they have no way to run after a file's own `afterEach`, or around each `describe`.
const { TestEnvironment } = require('jest-environment-node');

// Children inherit it, so an orphan can be traced to the test process that caused it.
process.env.FULMEN_TEST_PROCESS = String(process.pid);

module.exports = class extends TestEnvironment {
  handleTestEvent(event, state) {
    return this.global.onTestEvent?.(event, state);
  }
};
