// Reads labelled texts from CSV or JSON Lines, as people and spreadsheets save them.
import { parse, type CsvError, type Info } from 'csv-parse/sync';
import { readText } from '../support/text-file';

/** One labelled text. */
export interface Row {
  text: string;
  label: string;
}

/** The names of the two columns, in any case, and the file's encoding if it is not Unicode. */
export interface TableOptions {
  textColumn: string;
  labelColumn: string;
  encoding?: string;
}

/** The two cells of a record, as the file has them. */
type Cells = { line: number; cells: unknown[] };

const DELIMITERS = [',', ';', '\t', '|'];

/** How many lines of titles and notes may come before the header. */
const MAX_PREAMBLE = 50;

const fold = (name: string) =>
  name
    .replace(/[\s_-]+/g, ' ')
    .trim()
    .toLowerCase();
const isBlank = (cell: string) => cell.trim() === '';
const faultAt = (line: number, problem: string) => new Error(`line ${line}: ${problem}`);

/** Where each of `wanted` is among `names`, or -1. */
function locate(names: string[], wanted: string[], line: number): number[] {
  const folded = names.map(fold);
  return wanted.map((name) => {
    const index = folded.indexOf(fold(name));
    if (index !== folded.lastIndexOf(fold(name))) throw faultAt(line, `two columns are named '${name}'.`);
    return index;
  });
}

/** The first line that has all of `wanted`. It also settles the delimiter, which the texts could not. */
function findHeader(lines: string[], wanted: string[]) {
  for (const [index, line] of lines.slice(0, MAX_PREAMBLE).entries()) {
    for (const delimiter of DELIMITERS) {
      const [names = []] = parse(line, { delimiter, trim: true, skip_records_with_error: true });
      const columns = locate(names, wanted, index + 1);
      if (!columns.includes(-1)) return { index, delimiter, names, columns };
    }
  }
  throw faultAt(
    1,
    `no header has the columns '${wanted.join("' and '")}'. Pass --text-column and --label-column.`,
  );
}

function readCsv(lines: string[], wanted: string[]): Cells[] {
  const { index, delimiter, names, columns } = findHeader(lines, wanted);
  const width = names.findLastIndex((name) => !isBlank(name)) + 1;
  const found: Cells[] = [];
  let line = index + 2;
  const take = (record: string[], { lines: read }: Pick<Info, 'lines'>): null => {
    if (!record.slice(width).every(isBlank)) {
      throw faultAt(
        line,
        `there are more cells than the header's ${width}. Quote a text that holds '${delimiter}'.`,
      );
    }
    const cells = columns.map((column) => record[column] ?? '');
    const repeatsHeader = cells.every((cell, i) => fold(cell) === fold(wanted[i]));
    if (!record.every(isBlank) && !repeatsHeader) found.push({ line, cells });
    line = index + 2 + read;
    return null;
  };
  try {
    parse(lines.slice(index + 1).join('\n'), {
      delimiter,
      trim: true,
      relax_column_count: true,
      on_record: take,
    });
  } catch (error) {
    if (!(error as CsvError).code?.includes('QUOTE')) throw error;
    throw faultAt(
      line,
      'a quote is out of place. Put quotes around the whole cell, and double each one inside it.',
    );
  }
  return found;
}

function readJsonLines(lines: string[], wanted: string[]): Cells[] {
  return lines.flatMap((text, index) => {
    if (isBlank(text)) return [];
    const line = index + 1;
    if (!/^\s*\{/.test(text))
      throw faultAt(line, 'JSON Lines has one object on each line, and nothing else.');
    let record: object;
    try {
      record = JSON.parse(text) as object;
    } catch (error) {
      throw faultAt(line, `this is not one JSON object (${(error as Error).message}).`);
    }
    const values: unknown[] = Object.values(record);
    return { line, cells: locate(Object.keys(record), wanted, line).map((column) => values[column]) };
  });
}

/** The same for labels that may be one class or two: `Spam` and `spam.`, or `1` and `1.0`. */
function likeness(label: string): string {
  const plain = label.normalize('NFKC').replace(/\s+/g, ' ').replace(/\.$/, '').toLowerCase();
  return Number.isNaN(Number(plain)) ? plain : String(Number(plain));
}

function toRows(records: Cells[], wanted: string[]): Row[] {
  const spellings = new Map<string, { label: string; line: number }>();
  return records.map(({ line, cells }) => {
    const [text, label] = cells.map((cell, i) => {
      const value = ['string', 'number', 'boolean'].includes(typeof cell)
        ? String(cell).normalize().trim()
        : '';
      if (value === '') throw faultAt(line, `'${wanted[i]}' is missing, empty or not text.`);
      return value;
    });
    const key = likeness(label);
    const first = spellings.get(key) ?? { label, line };
    if (first.label !== label) {
      throw faultAt(
        line,
        `the label '${label}' is '${first.label}' on line ${first.line}. Spell them alike.`,
      );
    }
    spellings.set(key, first);
    return { text, label };
  });
}

/** The rows of `file`. Whatever could be read in two ways is an error that names the line. */
export async function readTable(file: string, options: TableOptions): Promise<Row[]> {
  const text = await readText(file, options.encoding);
  const wanted = [options.textColumn, options.labelColumn];
  if (isBlank(text)) throw new Error(`${file} is empty.`);
  const read = /\.(nd)?jsonl?$/i.test(file) || /^[\s[]*\{/.test(text) ? readJsonLines : readCsv;
  try {
    return toRows(read(text.split('\n'), wanted), wanted);
  } catch (error) {
    throw new Error(`${file}, ${(error as Error).message}`, { cause: error });
  }
}
