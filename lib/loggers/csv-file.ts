// A table of metrics on a disk or in a bucket, whose columns grow as new metrics appear.
import { createReadStream, existsSync } from 'node:fs';
import { rename } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { pipeline } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import type * as CsvParse from 'csv-parse';
import type * as CsvParseSync from 'csv-parse/sync';
import type * as CsvStringify from 'csv-stringify/sync';
import { codeOf } from '../common/errors';
import { warn } from '../common/warn';
import { withInputFile, writeAtomically } from '../serialization';
import { isOutOfRoom } from '../serialization/folders';
import { exists } from '../storage';
import { RecordFile } from './record-file';

/** One step's values, by metric. */
export type Row = ReadonlyMap<string, number>;

const load = createRequire(__filename);
const ROWS_PER_WRITE = 1000;
const DIALECT = {
  bom: true,
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  relax_quotes: true,
  skip_empty_lines: true,
};

/** What is known of the table in the file. */
interface Table {
  /** The header, which is empty if there is no table yet. */
  columns: string[];
  /** Whether the header is spelt as this class writes it, so that appended lines will match the others. */
  isCanonical: boolean;
  /** Whether the last line has no end. */
  isUnterminated: boolean;
}

const NO_TABLE: Table = { columns: [], isCanonical: true, isUnterminated: false };

/** Appends rows to `file`, carrying on from whatever an earlier run left there. */
export class CsvFile {
  private table: Table | undefined;
  private readonly lines: RecordFile;

  constructor(private readonly file: string) {
    this.lines = new RecordFile(file);
  }

  async append(rows: readonly Row[]): Promise<void> {
    await this.lines.repair();
    const table = (this.table ??= await this.inspect());
    const cells = rows.map(cellsOf);
    const names = new Set([...table.columns, ...cells.flatMap((row) => [...row.keys()])]);
    const fits = table.isCanonical && !table.isUnterminated && names.size === table.columns.length;
    const columns = fits ? table.columns : [...names].sort();
    const lines = stringify(cells.map((row) => columns.map((name) => row.get(name))));
    if (fits) return this.lines.append(lines, () => stringify([columns]));
    this.table = undefined;
    await this.rewrite(table, columns, lines);
    this.table = { ...NO_TABLE, columns };
  }

  private async inspect(): Promise<Table> {
    try {
      for await (const columns of this.records()) {
        if (!columns.includes('step')) throw new Error('it has no column named step');
        const header = stringify([columns]);
        return await withInputFile('CSVLogger', this.file, async (input) => ({
          columns,
          isCanonical: header.equals(await input.read(0, Math.min(header.length, input.size))),
          isUnterminated: !/[\r\n]/.test(String(await input.read(input.size - 1, 1))),
        }));
      }
    } catch (error) {
      if (codeOf(error) === 'ENOENT') return NO_TABLE;
      if ((error as NodeJS.ErrnoException).syscall) throw error;
      const aside = await this.setAside();
      warn(
        `CSVLogger: '${this.file}' is not a table of metrics as loggers write them. It is now '${aside}'.`,
      );
    }
    return NO_TABLE;
  }

  /** Writes the table again under the header `columns`, followed by `lines`. */
  private async rewrite(table: Table, columns: string[], lines: Buffer): Promise<void> {
    try {
      await writeAtomically('CSVLogger', this.file, this.rewritten(table, columns, lines));
    } catch (error) {
      if (!isOutOfRoom(error) || table.columns.length === 0) throw error;
      // There is no room for a second copy of the table, but there may be for new rows.
      const aside = await this.setAside();
      await writeAtomically('CSVLogger', this.file, [stringify([columns]), lines]).catch(async () => {
        await rename(aside, this.file);
        throw error;
      });
      warn(
        `CSVLogger: there is no room to rewrite '${this.file}', so its earlier rows are now in '${aside}'.`,
      );
    }
  }

  private async setAside(): Promise<string> {
    const aside = this.file.replace(/\.csv$/, `.${Date.now()}.csv`);
    await rename(this.file, aside);
    return aside;
  }

  private async *rewritten(older: Table, columns: string[], lines: Buffer): AsyncGenerator<Uint8Array> {
    const places = columns.map((name) => older.columns.indexOf(name));
    const widen = (records: string[][]): Buffer =>
      stringify(records.map((record) => places.map((place) => record[place])));
    yield stringify([columns]);
    const records: string[][] = [];
    for await (const record of older.columns.length > 0 && existsSync(this.file) ? this.records(2) : []) {
      if (records.push(record) > ROWS_PER_WRITE) yield widen(records.splice(0, ROWS_PER_WRITE));
    }
    // A last line with no end and too few cells is the part of a row that a killed run wrote.
    if (older.isUnterminated && records.at(-1)?.length !== older.columns.length) records.pop();
    yield widen(records);
    yield lines;
  }

  private records(from = 1): AsyncIterable<string[]> {
    const parser = (load('csv-parse') as typeof CsvParse).parse({ ...DIALECT, from });
    // Errors reach the reader through the parser.
    return pipeline(createReadStream(this.file), parser, () => undefined);
  }
}

/** The same for a table at a URL. It is held in memory and written whole, so a later write makes up for one that failed. */
export class CsvObject {
  private records: Map<string, string>[] = [];
  private hasEarlierRecords = false;

  constructor(private readonly url: string) {}

  async append(rows: readonly Row[]): Promise<void> {
    for (const row of rows) this.records.push(cellsOf(row));
    if (!this.hasEarlierRecords) this.records = [...(await this.earlierRecords()), ...this.records];
    this.hasEarlierRecords = true;
    await writeAtomically('CSVLogger', this.url, this.lines());
  }

  private async earlierRecords(): Promise<Map<string, string>[]> {
    if (!(await exists(this.url))) return [];
    return withInputFile('CSVLogger', this.url, async (input) => {
      const { parse } = load('csv-parse/sync') as typeof CsvParseSync;
      const [columns = ['step'], ...records] = parse(await input.read(0, input.size), DIALECT);
      if (!columns.includes('step')) throw new Error('it is not a table of metrics, and is left as it is.');
      return records.map((record) => new Map(columns.map((name, i) => [name, record[i]])));
    });
  }

  private async *lines(): AsyncGenerator<Uint8Array> {
    const columns = [...new Set(this.records.flatMap((record) => [...record.keys()]))].sort();
    yield stringify([columns]);
    for (let start = 0; start < this.records.length; start += ROWS_PER_WRITE) {
      const records = this.records.slice(start, start + ROWS_PER_WRITE);
      yield stringify(records.map((record) => columns.map((name) => record.get(name))));
      await setImmediate();
    }
  }
}

function cellsOf(row: Row): Map<string, string> {
  return new Map(Array.from(row, ([name, value]) => [asText(name), format(value)]));
}

function stringify(rows: (string | undefined)[][]): Buffer {
  // Quotes also keep a name whole in spreadsheets that split on semicolons or tabs.
  return Buffer.from(
    (load('csv-stringify/sync') as typeof CsvStringify).stringify(rows, { quoted_match: /[;\t\r]/ }),
  );
}

/** A spreadsheet runs a cell that begins like a formula. A leading apostrophe keeps it text. */
function asText(name: string): string {
  return /^(\s*[=+\-@＝＋－＠]|[\t\r])/.test(name) ? `'${name}` : name;
}

/** A number as Python and pandas read it. */
function format(value: number): string {
  if (Number.isFinite(value)) return String(value);
  return Number.isNaN(value) ? 'nan' : value > 0 ? 'inf' : '-inf';
}
