// One notation and one width for all the floating-point numbers of a printed tensor.

/** Python's `%.{digits}f`. JavaScript rounds an exact tie away from zero, and Python to the even digit. */
function fixed(magnitude: number, digits: number): string {
  if (magnitude >= 1e21) return `${BigInt(magnitude)}${digits > 0 ? '.' : ''}${'0'.repeat(digits)}`;
  const tie = /^(.*[02468])\.?50*$/.exec(magnitude.toFixed(100));
  const isTie = tie && (tie[1].split('.')[1]?.length ?? 0) === digits && tie[0].indexOf('.') <= tie[1].length;
  return isTie ? tie[1] : magnitude.toFixed(digits);
}

/** Python's `%.{digits}e`, with its ties and its exponent of at least two digits. */
function scientific(magnitude: number, digits: number): string {
  const [exact, power] = magnitude.toExponential(100).split('e');
  const tie = /^(.*[02468])50*$/.exec(exact);
  const text = tie?.[1].length === digits + 2 ? `${tie[1]}e${power}` : magnitude.toExponential(digits);
  return text.replace(/(?<=e[+-])\d$/, '0$&');
}

/** Chooses whole numbers, fixed point or scientific notation for `values`, by their range. */
export class NumberFormat {
  readonly width: number;
  readonly #digits: (magnitude: number) => string;

  constructor(
    values: readonly number[],
    { precision, sciMode }: { precision: number; sciMode: boolean | null },
  ) {
    const telling = values.filter((value) => Number.isFinite(value) && value !== 0);
    const smallest = telling.reduce((least, value) => Math.min(least, Math.abs(value)), Infinity);
    const largest = telling.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const isWhole = telling.every(Number.isInteger);
    const isWide = largest / smallest > 1000 || largest > 1e8 || smallest < 1e-4;

    if (sciMode ?? isWide) this.#digits = (magnitude) => scientific(magnitude, precision);
    else this.#digits = (magnitude) => (isWhole ? `${fixed(magnitude, 0)}.` : fixed(magnitude, precision));
    this.width = telling.reduce((widest, value) => Math.max(widest, this.#text(value).length), 1);
  }

  format(value: number): string {
    return this.#text(value).padStart(this.width);
  }

  #text(value: number): string {
    if (Number.isNaN(value)) return 'nan';
    const sign = value < 0 || Object.is(value, -0) ? '-' : '';
    return sign + (Number.isFinite(value) ? this.#digits(Math.abs(value)) : 'inf');
  }
}
