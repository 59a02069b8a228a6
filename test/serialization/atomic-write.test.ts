import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { writeAtomically } from '#lib/serialization/atomic-write';
import { useScratch } from '../support/scratch';

const scratch = useScratch();
const prelude = `const { writeAtomically } = require(${JSON.stringify(require.resolve('#lib/serialization/atomic-write'))});`;

test('the folder is made, and nothing else is left in it', async () => {
  await writeAtomically('save', scratch('a', 'b', 'file'), [Buffer.from('one '), Buffer.from('two')]);
  expect(readFileSync(scratch('a', 'b', 'file'), 'utf8')).toBe('one two');
  expect(readdirSync(scratch('a', 'b'))).toEqual(['file']);
});

test('a link stays a link, and a private file stays private', async () => {
  writeFileSync(scratch('file'), 'old', { mode: 0o600 });
  symlinkSync('file', scratch('link'));
  await writeAtomically('save', scratch('link'), 'new');
  expect([lstatSync(scratch('link')).isSymbolicLink(), readFileSync(scratch('file'), 'utf8')]).toEqual([
    true,
    'new',
  ]);
  expect(statSync(scratch('file')).mode & 0o777).toBe(0o600);
});

test('a folder is not replaced', async () => {
  mkdirSync(scratch('folder'));
  await expect(writeAtomically('save', scratch('folder'), 'x')).rejects.toThrow('is a folder');
});

test('when the system has no room for the new file, the older one stays and the error says so', () => {
  writeFileSync(scratch('file'), 'old');
  const script = `${prelude} writeAtomically('save', process.argv[1], Buffer.alloc(1 << 20)).catch((e) => console.log(e.message));`;
  const limited = ['-c', 'ulimit -f 16; exec "$@"', 'sh', process.execPath, '-e', script, scratch('file')];
  expect(spawnSync('sh', limited, { encoding: 'utf8' }).stdout).toMatch(
    /^save: cannot write .* older file is unchanged/,
  );
  expect([readdirSync(scratch()), readFileSync(scratch('file'), 'utf8')]).toEqual([['file'], 'old']);
});

test('a writer that is killed leaves the older file, and the next one clears up after it', async () => {
  writeFileSync(scratch('file'), 'old');
  const script = `${prelude} writeAtomically('save', process.argv[1], (async function* () {
    yield Buffer.from('half');
    console.log('writing');
    await new Promise((resolve) => setTimeout(resolve, 60_000));
  })());`;
  const writer = spawn(process.execPath, ['-e', script, scratch('file')]);
  await once(writer.stdout, 'data');
  await writeAtomically('save', scratch('other'), '');
  expect(readdirSync(scratch())).toHaveLength(3);
  writer.kill('SIGKILL');
  await once(writer, 'exit');
  expect(readFileSync(scratch('file'), 'utf8')).toBe('old');
  await writeAtomically('save', scratch('file'), 'new');
  expect(readdirSync(scratch())).toEqual(['file', 'other']);
});
