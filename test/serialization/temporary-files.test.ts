import fs, { readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { writeAtomically } from '#lib/serialization/atomic-write';
import { checkWritable } from '#lib/serialization/folders';
import { temporaryFile } from '#lib/serialization/temporary-files';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const [, host, pid, namespace, start] = path.basename(temporaryFile('.')).split('-');
const BEFORE_THIS_PROCESS = process.uptime() + 3600;

test.each([
  ['removes', 'an earlier process with this pid', [host, pid, namespace, `${start}1`], 0],
  ['removes', 'a container that stopped before this one', [host, pid, 1, start], BEFORE_THIS_PROCESS],
  ['removes', 'another machine, days ago', ['elsewhere', pid, namespace, start], 2 * 24 * 3600],
  ['keeps', 'another thread of this process', [host, pid, namespace, start], BEFORE_THIS_PROCESS],
  ['keeps', 'a container that is still writing', [host, 99_999_999, 1, start], 0],
  ['keeps', 'another machine, today', ['elsewhere', 99_999_999, namespace, start], BEFORE_THIS_PROCESS],
])('a write %s the temporary file of %s', async (verdict, _, writer, idleSeconds) => {
  const name = `.fulmen-${writer.join('-')}-0123456789ab.tmp`;
  writeFileSync(scratch(name), 'half');
  utimesSync(scratch(name), 0, Date.now() / 1000 - idleSeconds);
  await writeAtomically('save', scratch('file'), '');
  expect(readdirSync(scratch())).toEqual(verdict === 'keeps' ? [name, 'file'] : ['file']);
});

describe('flushing', () => {
  const failWith = (fields: object) =>
    jest.spyOn(fs, 'fsync').mockImplementation((_, done) => done(Object.assign(new Error('No.'), fields)));
  afterEach(() => jest.restoreAllMocks());

  test('is skipped where the runtime refuses it', async () => {
    const fsync = failWith({ code: 'ERR_ACCESS_DENIED' });
    await writeAtomically('save', scratch('file'), 'new');
    expect([fsync.mock.calls.length > 0, readFileSync(scratch('file'), 'utf8')]).toEqual([true, 'new']);
  });

  test('fails the write when the disk reports an error', async () => {
    failWith({ code: 'ENOSPC', syscall: 'fsync' });
    await expect(writeAtomically('save', scratch('file'), 'new')).rejects.toThrow('the disk is full');
  });
});

test('checking a folder leaves nothing behind', async () => {
  await checkWritable('fit', scratch('a', 'b'));
  expect(readdirSync(scratch())).toEqual([]);
});

test('checking a folder under a file gives that cause', async () => {
  writeFileSync(scratch('a'), '');
  await expect(checkWritable('fit', scratch('a', 'b'))).rejects.toThrow('is a file, not a folder');
});
