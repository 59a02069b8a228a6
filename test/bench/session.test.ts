// The speed comparison's session, with peers that only talk.
import { mkdtempSync, readdirSync } from 'node:fs';
import os from 'node:os';
import type { Peer } from '../../bench/speed/peers';
import { measure } from '../../bench/speed/session';
import type { Workload } from '../../bench/speed/workloads';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();
const workload = { batchSize: 1, steps: 2, ranks: 1, surplus: 1 } as Workload;

const peer = (name: string, ...command: string[]): [Workload, Peer] => [
  workload,
  { name, tuned: false, compiled: false, suits: () => true, command: () => command },
];
const shell = (name: string, script: string) => peer(name, 'bash', '-c', `exec <&3 >&3; ${script}`);
const sound = shell('sound', 'echo started; echo 1 4; while read -n 1; do echo 1 4; done');

let folders: string;
beforeEach(() => {
  folders = mkdtempSync(inScratch('peers-'));
  jest.spyOn(os, 'tmpdir').mockReturnValue(folders);
});
afterEach(() => jest.restoreAllMocks());

test('each peer runs in a folder of its own, which is removed', async () => {
  const counting = shell(
    'counting',
    'echo started; echo 0 0; while read -n 1; do echo $(ls .. | wc -l) 6; done',
  );
  expect(await measure([sound, counting], 2)).toMatchObject([
    { stepSeconds: [2, 2] },
    { loss: 2, stepSeconds: [3, 3] },
  ]);
  expect(readdirSync(folders)).toEqual([]);
});

test.each(
  [
    peer('one that cannot start', '/nonexistent/peer'),
    shell('one that ends at once', 'exit 1'),
    shell('one that ends as it warms up', 'echo started'),
    shell('one that ends between rounds', 'echo started; echo 1 4'),
  ].map((run) => [run[1].name, run] as const),
)('no folder is left after %s', async (name, failing) => {
  await expect(measure([sound, failing, sound], 2)).rejects.toThrow(`${name} ended early`);
  expect(readdirSync(folders)).toEqual([]);
});
