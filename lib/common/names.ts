// The naming rule that carries Python's names over, and suggestions for names that miss.
import { closest, distance } from 'fastest-levenshtein';

/** `running_mean` → `runningMean`. Leading and trailing underscores stay, as in `_fusedAdam_`. */
export function camelCase(name: string): string {
  return name.replace(/(?<=[^_])_+([^_])/g, (_, letter: string) => letter.toUpperCase());
}

/** `runningMean` → `running_mean`. */
export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}

/** The source of a regular expression for `text` itself. */
export function escapePattern(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

/** PyTorch's other names for dtypes, whose nearest spelling is often the wrong dtype. */
const SYNONYMS = new Map([
  ['short', 'int16'],
  ['int', 'int32'],
  ['long', 'int64'],
  ['half', 'float16'],
  ['float', 'float32'],
  ['double', 'float64'],
]);

/** A sentence that points from the unknown `name` to the nearest of `known`, or lists them. */
export function suggest(name: string, known: readonly string[]): string {
  if (known.length === 0) return 'There are none to choose from.';
  const camel = camelCase(name.slice(0, 100));
  if (known.includes(camel)) return `Names are camelCase here, not snake_case: write '${camel}'.`;
  const synonym = SYNONYMS.get(name);
  if (synonym && known.includes(synonym)) return `Did you mean '${synonym}'?`;
  const nearest = closest(camel, known);
  if (distance(camel, nearest) <= Math.max(2, camel.length / 3)) return `Did you mean '${nearest}'?`;
  if (known.length <= 24) return `Choose from: ${known.join(', ')}.`;
  const longer = known.filter((each) => each.toLowerCase().includes(camel.toLowerCase())).slice(0, 4);
  return longer.length > 0 ? `Did you mean '${longer.join("' or '")}'?` : `The nearest name is '${nearest}'.`;
}
