// Jest starts the longest files first, so that no core idles at the end. Until it has timed them it goes by their size,
// but the long ones are those that start processes.
const { readFileSync } = require('node:fs');
const { default: Sequencer } = require('@jest/test-sequencer');

const STARTS_PROCESSES = /node:child_process|support\/(ranks|examples)|ddp_spawn/;

module.exports = class extends Sequencer {
  sort(tests) {
    const sorted = super.sort(tests);
    const early = sorted.filter(
      ({ path, duration }) => duration === undefined && STARTS_PROCESSES.test(readFileSync(path, 'utf8')),
    );
    return [...new Set([...early, ...sorted])];
  }
};
