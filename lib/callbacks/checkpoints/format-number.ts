// Python's format specifications for numbers, as far as they make sense in a file name.

/** Sign, zero padding, width, precision and type. There is no fill character, which could be a slash. */
const SPECIFICATION = /^(\+?)(0?)(\d{0,2})(?:\.(\d{1,2}))?([defg%]?)$/;

/** Whether {@link formatNumber} understands `specification`. */
export function isSpecification(specification: string): boolean {
  return SPECIFICATION.test(specification);
}

/** Python's `format(value, specification)`. `isInteger` says whether Python would hold an `int`. */
export function formatNumber(value: number, specification: string, isInteger: boolean): string {
  const [, plus, zero, width, precision, type] = SPECIFICATION.exec(specification) ?? [];
  const sign = value < 0 || Object.is(value, -0) ? '-' : plus;
  const digits = magnitude(Math.abs(value), type || (isInteger ? 'd' : ''), precision);
  return zero ? sign + digits.padStart(+width - sign.length, '0') : (sign + digits).padStart(+width);
}

function magnitude(value: number, type: string, precision: string | undefined): string {
  if (type === '%') return `${magnitude(value * 100, 'f', precision)}%`;
  if (!Number.isFinite(value)) return Number.isNaN(value) ? 'nan' : 'inf';
  const digits = Number(precision ?? 6);
  if (type === 'd') return rounded(value, 'toFixed', 0);
  if (type === 'f') return rounded(value, 'toFixed', digits);
  if (type === 'e') return twoDigitExponent(rounded(value, 'toExponential', digits));

  // The general forms: the fewest digits, with an exponent only for very small and very large values.
  const significant = type === 'g' || precision ? Math.max(1, digits) : undefined;
  const short = significant ? Number(rounded(value, 'toExponential', significant - 1)) : value;
  const limit = significant === undefined ? 16 : significant - Number(type === '');
  if (short !== 0 && (short < 1e-4 || short >= 10 ** limit)) return twoDigitExponent(short.toExponential());
  return type === '' && Number.isInteger(short) ? `${short}.0` : String(short);
}

/** An exact tie, such as an accuracy of 0.625, goes to the even digit. JavaScript alone would round it up. */
function rounded(value: number, method: 'toFixed' | 'toExponential', digits: number): string {
  const [whole, fraction = ''] = value[method](100).split(/[.e]/);
  const tiesDown = /^[02468]50*$/.test((whole + fraction).slice(whole.length + digits - 1));
  return (tiesDown ? value * (1 - Number.EPSILON) : value)[method](digits);
}

function twoDigitExponent(text: string): string {
  return text.replace(/(?<=e[+-])(?=\d$)/, '0');
}
