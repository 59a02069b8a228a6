// Text for a terminal or a log: tables, and names that cannot act as control sequences.

/** `text` with each control character shown as `?`. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, '?');
}

/** Lays out `rows` under `header`, between two rules. The columns named in `numeric` align to the right. */
export function formatTable(
  header: readonly string[],
  rows: readonly (readonly string[])[],
  numeric: readonly string[] = [],
): string {
  const widths = header.map((title, i) =>
    rows.reduce((width, row) => Math.max(width, row[i].length), title.length),
  );
  const line = (cells: readonly string[]): string =>
    cells
      .map((cell, i) => printable(cell)[numeric.includes(header[i]) ? 'padStart' : 'padEnd'](widths[i]))
      .join(' | ');
  const rule = '-'.repeat(line(header).length);
  return [line(header), rule, ...rows.map(line), rule].map((text) => text.trimEnd()).join('\n');
}
