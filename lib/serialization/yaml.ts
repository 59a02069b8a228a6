// Writes YAML that means the same in YAML 1.2, in PyYAML's YAML 1.1 and to the `fulmen` command.
import { createRequire } from 'node:module';
import type * as Yaml from 'yaml';

/** Names, paths and sentences, which no reader takes for anything but text unless they are {@link RESERVED}. */
const PLAIN = /^(?:[\p{L}_/]|\.\.?\/)(?:[\p{L}\p{N}_./=+@()-]|[:#](?=[\w/])| (?=[\p{L}\p{N}(]))*$/u;
const RESERVED = /^(?:y|n|yes|no|on|off|true|false|null|none|inf|infinity|nan|e[-+]?\d+)$/i;

/** What JSON leaves as it is, and YAML 1.1 forbids or takes for a line break. */
const UNPRINTABLE = /[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;

function formatText(text: string): string {
  if (PLAIN.test(text) && !RESERVED.test(text)) return text;
  return JSON.stringify(text).replace(
    UNPRINTABLE,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function formatNumber(number: number): string {
  if (Number.isNaN(number)) return '.nan';
  if (Object.is(number, -0)) return '-0.0';
  // YAML 1.1 takes `1e-7` for text, and needs the point in `1.0e-7`.
  return String(number)
    .replace('Infinity', '.inf')
    .replace(/^(-?\d)e/, '$1.0e');
}

const SCALAR: Yaml.ScalarTag = {
  tag: 'scalar',
  default: true,
  identify: (value) => typeof value === 'string' || typeof value === 'number',
  // Among the tags that identify a value, the library prefers those that have a test.
  test: /^/,
  resolve: String,
  stringify: ({ value }) => (typeof value === 'string' ? formatText(value) : formatNumber(value as number)),
};

/** The text of a YAML file that holds `value`. */
export function formatYaml(value: unknown): string {
  const { stringify } = createRequire(__filename)('yaml') as typeof Yaml;
  return stringify(value, { customTags: (tags) => [SCALAR, ...tags], aliasDuplicateObjects: false });
}
