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

/** A sentence that points from the unknown `name` to the nearest of `known`, or lists them. */
export function suggest(name: string, known: readonly string[]): string {
  if (known.length === 0) return 'There are none to choose from.';
  const camel = camelCase(name.slice(0, 100));
  if (known.includes(camel)) return `Names are camelCase here, not snake_case: write '${camel}'.`;
  const nearest = closest(camel, known);
  if (distance(camel, nearest) <= Math.max(2, camel.length / 3)) return `Did you mean '${nearest}'?`;
  return known.length <= 24 ? `Choose from: ${known.join(', ')}.` : `The nearest name is '${nearest}'.`;
}
