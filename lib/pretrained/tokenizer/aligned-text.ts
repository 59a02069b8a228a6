// Text that remembers where each of its characters came from, however it is rewritten and split.

/** What becomes of the matches of a pattern when text is split at them. */
export type SplitBehavior = 'Removed' | 'Isolated' | 'MergedWithPrevious' | 'MergedWithNext' | 'Contiguous';

/** For each UTF-16 unit, the range of the original text that it stands for. */
interface Origins {
  starts: number[];
  ends: number[];
}

/** A stretch of text. Its slices share its origins, and text that has kept its length needs none. */
export class AlignedText {
  constructor(
    readonly text: string,
    private readonly origins: Origins | null = null,
    private readonly shift = 0,
  ) {}

  /** Where the unit at `index` starts in the original text. */
  startOf(index: number): number {
    return this.origins ? this.origins.starts[this.shift + index] : this.shift + index;
  }

  /** Where the unit at `index` ends in the original text. */
  endOf(index: number): number {
    return this.origins ? this.origins.ends[this.shift + index] : this.shift + index + 1;
  }

  slice(start: number, end?: number): AlignedText {
    return new AlignedText(this.text.slice(start, end), this.origins, this.shift + start);
  }

  /** Puts `prefix` in front of text that is not empty. It stands for the first character. */
  prepend(prefix: string): AlignedText {
    return this.replace(/^./gsu, (first) => prefix + first);
  }

  /**
   * Replaces each match of the global `pattern`. The new characters stand for the old ones in turn: the first
   * absorbs those that went, and the last gives those that came. With `toLast`, all of them stand for the last.
   */
  replace(pattern: RegExp, replacer: (match: string) => string, toLast = false): AlignedText {
    const edits: { index: number; before: string; after: string }[] = [];
    let text = '';
    let copied = 0;
    for (const { 0: before, index } of this.text.matchAll(pattern)) {
      const after = before && replacer(before);
      if (after === before) continue;
      text += this.text.slice(copied, index) + after;
      copied = index + before.length;
      if (before.length !== 1 || after.length !== 1) edits.push({ index, before, after });
    }
    if (copied === 0) return this;
    text += this.text.slice(copied);
    if (edits.length === 0) return new AlignedText(text, this.origins, this.shift);

    const origins: Origins = { starts: [], ends: [] };
    const add = (first: number, last: number): void => {
      origins.starts.push(this.startOf(first));
      origins.ends.push(this.endOf(last));
    };
    let next = 0;
    for (const { index, before, after } of edits) {
      for (; next < index; next++) add(next, next);
      const bounds = [index];
      for (const { length } of before) bounds.push(bounds[bounds.length - 1] + length);
      const [characters, last] = [[...after], bounds.length - 2];
      const absorbed = Math.max(last + 1 - characters.length, 0);
      characters.forEach(({ length }, i) => {
        const at = toLast ? last : Math.min(i > 0 ? i + absorbed : 0, last);
        for (let unit = 0; unit < length; unit++) add(bounds[at], bounds[at + 1] - 1);
      });
      next = index + before.length;
    }
    for (; next < this.text.length; next++) add(next, next);
    return new AlignedText(text, origins);
  }

  /** The pieces, none of them empty, that the global `pattern` cuts this into. `invert` matches what it does not. */
  split(pattern: RegExp, behavior: SplitBehavior, invert = false): AlignedText[] {
    const ranges: [start: number, end: number][] = [];
    let position = 0;
    let wasMatch: boolean | undefined;
    const advance = (end: number, isMatch: boolean): void => {
      if (end === position) return;
      const joins =
        (behavior === 'Contiguous' && isMatch === wasMatch) ||
        (behavior === 'MergedWithPrevious' && isMatch && wasMatch === false) ||
        (behavior === 'MergedWithNext' && !isMatch && wasMatch === true);
      if (joins) ranges[ranges.length - 1][1] = end;
      else if (behavior !== 'Removed' || !isMatch) ranges.push([position, end]);
      position = end;
      wasMatch = isMatch;
    };
    for (const { 0: match, index } of this.text.matchAll(pattern)) {
      advance(index, invert);
      advance(index + match.length, !invert);
    }
    advance(this.text.length, invert);
    return ranges.map(([start, end]) => this.slice(start, end));
  }
}
