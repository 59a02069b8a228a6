// A data module that streams a table through a PostgreSQL cursor, so the table need not fit in memory.
import { DataLoader, LightningDataModule } from 'fulmen';
import pg from 'pg';

/** Which rows to read. These are saved with each checkpoint, so the password is not among them. */
export interface TableOptions {
  /** A table or view, with or without its schema. */
  table: string;
  /** A column whose values are unique. It decides the order, and each row's rank. */
  key: string;
  features: string[];
  target: string;
  batchSize: number;
}

const CURSOR = 'samples';
const ROWS_PER_FETCH = 1000;

type Sample = [features: Float32Array, target: Float32Array];

/** One pass over the cursor. Its position is saved in checkpoints, so a job resumes at the very row. */
class Pass implements AsyncIterable<Sample> {
  private position = 0;

  constructor(private readonly client: pg.Client) {}

  async *[Symbol.asyncIterator](): AsyncGenerator<Sample> {
    await this.client.query(`MOVE ABSOLUTE ${this.position} IN ${CURSOR}`);
    for (;;) {
      const { rows } = await this.client.query<{ sample: number[] }>(
        `FETCH ${ROWS_PER_FETCH} FROM ${CURSOR}`,
      );
      if (rows.length === 0) return;
      for (const { sample } of rows) {
        this.position++;
        yield [Float32Array.from(sample.slice(1)), Float32Array.of(sample[0])];
      }
    }
  }

  stateDict() {
    return { position: this.position };
  }

  loadStateDict({ position }: { position: number }): void {
    this.position = Number(position);
  }
}

/** Each rank connects as the `PG*` environment variables say, and reads its share of the rows that have no NULL. */
export class Table extends LightningDataModule<TableOptions> {
  static source = import.meta.url;

  /** A connection cannot travel, so it is made in `setup`, which runs in the job's processes. */
  private client: pg.Client | undefined;

  async setup(): Promise<void> {
    const { worldSize, globalRank } = this.trainer!;
    const client = (this.client = new pg.Client({ application_name: 'fulmen' }));
    // A connection that is lost between two fetches fails the next one.
    client.on('error', () => undefined);
    await client.connect();
    await client.query('BEGIN READ ONLY');
    await client.query(`DECLARE ${CURSOR} SCROLL CURSOR FOR ${selection(this.hparams)}`, [
      worldSize,
      globalRank,
    ]);
  }

  /** It also runs after a stop or an error. Closing the connection ends the transaction and its cursor. */
  async teardown(): Promise<void> {
    await this.client?.end();
    this.client = undefined;
  }

  trainDataloader() {
    return new DataLoader(() => new Pass(this.client!), {
      batchSize: this.hparams.batchSize,
      dropLast: true,
    });
  }
}

/** The rows of rank `$2` among `$1`. A hash of the key shuffles them, the same way in every run. */
function selection({ table, key, features, target }: TableOptions): string {
  const quote = pg.escapeIdentifier;
  const columns = [target, ...features].map(quote);
  return `
    SELECT sample FROM (
      SELECT ARRAY[${columns.map((column) => `${column}::float4`).join(', ')}] AS sample,
        row_number() OVER (ORDER BY md5(${quote(key)}::text)) AS place
      FROM ${table.split('.').map(quote).join('.')}
      WHERE num_nulls(${columns.join(', ')}) = 0
    ) AS shuffled
    WHERE place % $1 = $2
    ORDER BY place`;
}
