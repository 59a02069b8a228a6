// Every rule against eager mode, over random shapes, layouts and arguments. FULMEN_SEED and FULMEN_RUNS try others.
import type { DType } from 'fulmen';
import type { Program } from '#lib/xla/lowering/index';
import { ruleNameOf } from '#lib/xla/lowering/operators';
import { RULES } from '#lib/xla/lowering/rules/index';
import { range } from '../../support/data';
import { GROUPS } from './cases';
import { DRAWS } from './cases/random';
import { compareCases, recordCases } from './fixtures/compare';
import { record } from './fixtures/run';

const FIRST_SEED = Number(process.env.FULMEN_SEED ?? 1);
const RUNS = Number(process.env.FULMEN_RUNS ?? 1);

/** Each group runs in float32, and with another seed in one of the other dtypes, by turns. */
const trials = range(RUNS).flatMap((run) =>
  Object.keys(GROUPS).flatMap((group, i): [string, DType, number][] => [
    [group, 'float32', FIRST_SEED + 2 * run],
    [group, (i + run) % 2 === 0 ? 'bfloat16' : 'float64', FIRST_SEED + 2 * run + 1],
  ]),
);

test.each(trials)('the rules of %s agree with eager mode in %s, from seed %i', (group, dtype, seed) => {
  expect(compareCases(GROUPS[group], dtype, seed)).toEqual([]);
});

test('every rule has a case', () => {
  const programs: Program[] = [
    ...Object.values(GROUPS).map((cases) => recordCases(cases, 'float32', FIRST_SEED).recording.program),
    record([], () => Object.values(DRAWS).map(([draw]) => draw())).program,
  ];
  const used = new Set(programs.flatMap(({ nodes }) => nodes.map(({ op }) => ruleNameOf(op))));

  expect([...RULES.keys()].filter((name) => !used.has(name))).toEqual([]);
});
