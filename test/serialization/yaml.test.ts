import { parse } from 'yaml';
import { parseYaml } from '#lib/cli/config/yaml';
import { formatYaml } from '#lib/serialization/yaml';
import { awkwardNumbers, awkwardTexts } from './awkward-yaml';

const value = {
  numbers: awkwardNumbers,
  texts: Object.fromEntries(awkwardTexts.map((text) => [text, text])),
};

test.each(['1.1', '1.2'] as const)('every value reads the same in YAML %s', (version) => {
  expect(parse(formatYaml(value), { version })).toEqual(value);
});

test('every value reads the same as a config', () => {
  expect(parseYaml('file', formatYaml(value))).toEqual(value);
});

test('names and paths are not quoted', () => {
  expect(formatYaml({ a: ['./b.ts#C', 'two words', 'epoch=1.ckpt', '='] })).toBe(
    'a:\n  - ./b.ts#C\n  - two words\n  - epoch=1.ckpt\n  - "="\n',
  );
});
