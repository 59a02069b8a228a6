// Cuts one text or two down to a length, and gives what was cut off as further windows.
import type { Side, TruncationStrategy } from './types';

/** How to cut. `room` is the most tokens that the texts may have together. */
export interface Truncation {
  strategy: TruncationStrategy;
  room: number;
  side: Side;
  /** The tokens that one window shares with the next, or `null` for the first window alone. */
  stride: number | null;
}

/** How many tokens each text keeps. */
function sharesOf(call: string, lengths: number[], { strategy, room }: Truncation): number[] {
  const [first, second = 0] = lengths;
  if (first + second <= room) return lengths;
  if (strategy === 'longest_first') {
    const shorter = Math.min(first, second, Math.floor(room / 2));
    return first > second ? [room - shorter, shorter] : [shorter, room - shorter];
  }
  const shares = strategy === 'only_first' ? [room - second, second] : [first, room - first];
  if (shares[strategy === 'only_first' ? 0 : 1] > 0) return shares;
  throw new RangeError(
    `${call}: with truncation '${strategy}', the other text leaves no room within maxLength. Raise it, or use truncation: true.`,
  );
}

function windowsOf<T>(call: string, tokens: T[], size: number, { side, stride }: Truncation): T[][] {
  if (tokens.length <= size) return [tokens];
  if (stride !== null && stride >= size) {
    throw new RangeError(`${call}: stride must be under the ${size} tokens that fit, received ${stride}.`);
  }
  const count = stride === null ? 1 : Math.ceil((tokens.length - stride) / (size - stride));
  return Array.from({ length: count }, (_, i) => {
    const skipped = i * (size - (stride ?? 0));
    const end = side === 'right' ? skipped + size : tokens.length - skipped;
    return tokens.slice(Math.max(end - size, 0), end);
  });
}

/** Each window of `texts`, as one list of tokens for each text. The first is what plain truncation keeps. */
export function truncate<T>(call: string, texts: T[][], truncation: Truncation): T[][][] {
  const lengths = texts.map(({ length }) => length);
  const shares = sharesOf(call, lengths, truncation);
  const [firsts, seconds] = texts.map((tokens, i) => windowsOf(call, tokens, shares[i], truncation));
  if (!seconds) return firsts.map((window) => [window]);
  const pairsOf = (first: T[]): T[][][] => seconds.map((second) => [first, second]);
  const [kept, ...rest] = pairsOf(firsts[0]);
  return [kept, ...firsts.slice(1).flatMap(pairsOf), ...rest];
}
