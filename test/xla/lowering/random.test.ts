// XLA draws other numbers than libtorch, so these compare distributions.
import { torch } from 'fulmen';
import { COUNT, DRAWS } from './cases/random';
import { compile, record } from './fixtures/run';

const names = Object.keys(DRAWS);
const recording = record([], () => names.map((name) => DRAWS[name][0]()));
const run = compile(recording);
const { outputs } = run();

test.each(names)('%s has the mean and the spread of eager mode', (name) => {
  const [, mean, deviation] = DRAWS[name];
  for (const drawn of [outputs, recording.returned].map((all) => all[names.indexOf(name)].double())) {
    expect(Math.abs(drawn.mean().item() - mean)).toBeLessThan((5 * deviation) / Math.sqrt(COUNT));
    expect(drawn.std().item() / deviation).toBeCloseTo(1, 1);
  }
});

test('the draws of one program are independent', () => {
  const correlations = torch.stack(outputs.map((drawn) => drawn.double())).corrcoef();

  expect(correlations.triu(1).abs().max().item()).toBeLessThan(5 / Math.sqrt(COUNT));
});

test('a seed gives the same draws again', () => {
  expect(run().outputs.filter((drawn, i) => !drawn.equal(outputs[i]))).toEqual([]);
});

test('another seed gives other draws', () => {
  expect(run(recording, 2).outputs.filter((drawn, i) => drawn.equal(outputs[i]))).toEqual([]);
});

test('a uniform draw stays below 1 in bfloat16', () => {
  expect(outputs[names.indexOf('rand in bfloat16')].max().item()).toBeLessThan(1);
});
