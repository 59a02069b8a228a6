// The whole op surface against PyTorch. `npm test` replays a recorded sample; the live run takes thousands.
import { readFileSync } from 'node:fs';
import path from 'node:path';
import { Scope } from '#lib/tensor/memory/index';
import { disagreements, locate, type Calls } from '../support/calls';
import { reference } from '../support/reference';

const publicPaths = Object.entries(reference<Record<string, string[]>>('public_names')).flatMap(
  ([namespace, names]) => names.map((name) => `${namespace}.${name}`),
);

function isPresent(pythonPath: string): boolean {
  const [holder, name] = locate(pythonPath);
  return name in holder;
}

/** The names in the first column of the documentation's table of what is missing, where `*` is a wildcard. */
function documentedAbsences(): RegExp[] {
  const page = readFileSync(path.join(__dirname, '../../docs/compatibility.md'), 'utf8');
  const section = page.split(/^## /m).find((text) => text.startsWith('Missing names')) ?? '';
  return [...section.matchAll(/^\|([^|]+)\|/gm)]
    .flatMap(([, cell]) => [...cell.matchAll(/`([\w.*]+)`/g)])
    .map(
      ([, name]) =>
        new RegExp(`^${name.includes('.') ? '' : '(torch|Tensor)\\.'}${name.replaceAll('*', '\\w*')}$`),
    );
}

// Held by a scope, because each count of live tensors looks over all those that are left to the collector.
const samples = new Scope();
afterAll(() => samples.close());

const calls = samples.run(() => reference<Calls>('op_sweep'));
for (const [name, more] of Object.entries(samples.run(() => reference<Calls>('ops'))))
  calls[name] = [...(calls[name] ?? []), ...more];

test.each(Object.keys(calls).filter(isPresent))('%s agrees with PyTorch', (name) => {
  expect(disagreements(name, calls[name])).toEqual([]);
});

describe('docs/compatibility.md', () => {
  const absences = documentedAbsences();
  const missing = publicPaths.filter((name) => !isPresent(name));

  test('gives a reason for every public name that is missing', () => {
    expect(missing.filter((name) => !absences.some((pattern) => pattern.test(name)))).toEqual([]);
  });

  test('lists nothing that is present', () => {
    const present = publicPaths.filter(isPresent);
    expect(present.filter((name) => absences.some((pattern) => pattern.test(name)))).toEqual([]);
  });
});

/** They act on modes, files or callbacks, which a replayed call cannot describe, or they need CUDA. */
const NOT_COMPUTATIONS = new RegExp(
  `^torch\\.((get|set|is|are|use)_\\w+|manual_seed|initial_seed|seed|compile|save|load|frombuffer|batch_norm_(elemt|stats|gather_\\w+))$|` +
    `^Tensor\\.(backward|grad_fn|retain_grad|register_\\w+|cuda|pin_memory|record_stream|apply_|map2?_)$`,
);

('LIVE_REFERENCE' in globalThis ? test : test.skip)('the live sweep leaves out no op that is present', () => {
  const swept = { ...calls, ...reference<Calls>('functional'), ...reference<Calls>('losses') };
  const exercised = (name: string) => swept[name]?.some((call) => call.error === undefined);
  const left = publicPaths.filter((name) => isPresent(name) && !exercised(name));
  expect(left.filter((name) => !NOT_COMPUTATIONS.test(name))).toEqual([]);
});
