// A table of metrics on disk, whose columns grow as new metrics appear.
import { createReadStream } from 'node:fs';
import { appendFile, rename } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { pipeline } from 'node:stream';
import type * as CsvParse from 'csv-parse';
import type * as CsvStringify from 'csv-stringify/sync';
import { warn } from '../common/warn';
import { writeAtomically } from '../serialization';

/** One step's values, by metric. */
export type Row = ReadonlyMap<string, number>;

const load = createRequire(__filename);
const ROWS_PER_WRITE = 1000;

/** Appends rows to `file`, carrying on from whatever an earlier run left there. */
export class CsvFile {
  /** The file's header. Unknown at first, and again after a failed write that may have left half a line. */
  private columns: string[] | undefined;

  constructor(private readonly file: string) {}

  async append(rows: readonly Row[]): Promise<void> {
    const known = this.columns;
    this.columns = undefined;
    const older = known ?? (await this.readHeader());
    const cells = rows.map(
      (row) => new Map(Array.from(row, ([name, value]) => [asText(name), format(value)])),
    );
    const names = new Set([...older, ...cells.flatMap((row) => [...row.keys()])]);
    const isCurrent = known !== undefined && names.size === older.length;
    const columns = isCurrent ? older : [...names].sort();
    if (!isCurrent) await writeAtomically('CSVLogger', this.file, this.rewritten(older, columns));
    await appendFile(this.file, stringify(cells.map((row) => columns.map((name) => row.get(name)))));
    this.columns = columns;
  }

  private async readHeader(): Promise<string[]> {
    try {
      for await (const header of this.records()) {
        if (header.includes('step')) return header;
        throw new Error('it has no column named step');
      }
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'ENOENT') return [];
      if ((error as NodeJS.ErrnoException).syscall) throw error;
      const aside = this.file.replace(/\.csv$/, `.${Date.now()}.csv`);
      await rename(this.file, aside);
      warn(
        `CSVLogger: '${this.file}' is not a table of metrics as loggers write them. It is now '${aside}'.`,
      );
    }
    return [];
  }

  /** The file's present rows under the header `columns`. */
  private async *rewritten(older: readonly string[], columns: string[]): AsyncGenerator<Uint8Array> {
    const places = columns.map((name) => older.indexOf(name));
    let rows: (string | undefined)[][] = [columns];
    for await (const record of older.length > 0 ? this.records(2) : []) {
      if (rows.push(places.map((place) => record[place])) < ROWS_PER_WRITE) continue;
      yield stringify(rows);
      rows = [];
    }
    yield stringify(rows);
  }

  private records(from = 1): AsyncIterable<string[]> {
    const parser = (load('csv-parse') as typeof CsvParse).parse({
      from,
      bom: true,
      record_delimiter: ['\r\n', '\n', '\r'],
      relax_column_count: true,
      relax_quotes: true,
      skip_empty_lines: true,
    });
    // Errors reach the reader through the parser.
    return pipeline(createReadStream(this.file), parser, () => undefined);
  }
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
