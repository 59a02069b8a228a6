// examples/postgres as its command, against a real server.
import { torch, type Checkpoint } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { eventually } from '../support/eventually';
import { startExample } from '../support/examples';
import { startPostgres, type Postgres } from '../support/postgres';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();
let postgres: Postgres;

beforeAll(async () => {
  postgres = await startPostgres();
  await postgres.client.query(`
    CREATE TABLE "Sales ""2"";" AS
      SELECT id, 1000 * sin(id)::numeric AS "Floor area", id % 7 AS rooms, 2 * sin(id) + id % 7 AS price
      FROM generate_series(1, 6400) AS id;
    INSERT INTO "Sales ""2"";" SELECT id, NULL, 1, 1e9 FROM generate_series(7001, 7200) AS id`);
});
afterAll(() => postgres.stop());

function train(...options: string[]) {
  const columns = ['--features', 'Floor area,rooms', '--target', 'price'];
  const args = ['public.Sales "2";', ...columns, '--out', inScratch(), ...options];
  return startExample('postgres', args, postgres.variables);
}

async function countOf(query: string): Promise<number> {
  return Number((await postgres.client.query<{ count: string }>(query)).rows[0].count);
}
const connections = () => countOf("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'fulmen'");
/** The sessions whose client went away without closing them. */
const abandoned = () => countOf('SELECT sum(sessions_abandoned) AS count FROM pg_stat_database');
const allAreClosed = () => eventually('no connection is open', async () => (await connections()) === 0);

test('an aborted job of two ranks closes every connection, and resumes at its row', async () => {
  const aborted = train('--devices', '2', '--epochs', '100000');
  await aborted.printed(/epoch 0/);
  expect(await connections()).toBe(2);
  aborted.child.kill('SIGINT');
  const [, steps] = await aborted.printed(/stopped after (\d+) steps/);
  expect(await aborted.ending).toMatchObject({ code: 0, stderr: '' });
  await allAreClosed();
  expect(await abandoned()).toBe(0);

  // The 6,400 complete rows make 50 steps of two ranks.
  const epochs = Math.floor(Number(steps) / 50) + 3;
  const finish = async (...options: string[]) => {
    const { printed, ending } = train('--devices', '2', '--epochs', `${epochs}`, ...options);
    const [, loss, total, file] = await printed(/loss (\S+)\nfinished after (\d+) steps, saved in (.*)\n/);
    expect(await ending).toMatchObject({ code: 0, stderr: '' });
    expect(Number(total)).toBe(50 * epochs);
    expect(Number(loss)).toBeLessThan(0.5);
    return (await torch.load<Checkpoint>(file)).state_dict;
  };
  assertClose(await finish('--resume', 'last'), await finish(), { rtol: 0, atol: 0 });
});

test('a query that fails in setup is reported, and its connection is closed', async () => {
  const { code, stderr } = await train('--key', 'missing').ending;
  expect([code, stderr]).toEqual([1, expect.stringContaining('column "missing" does not exist')]);
  await allAreClosed();
  expect(await abandoned()).toBe(0);
});

test('a service that is killed leaves no connection open', async () => {
  const { child, printed } = train('--epochs', '100000');
  await printed(/epoch 0/);
  expect(await connections()).toBe(1);
  child.kill('SIGKILL');
  await allAreClosed();
});
