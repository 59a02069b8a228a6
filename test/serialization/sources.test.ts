// Users' files in each module system, rebuilt in other processes and threads.
import { execFile } from 'node:child_process';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { promisify } from 'node:util';
import { deserialize, serialize } from 'fulmen';
import { useScratch } from '../support/scratch';
import { Squares } from './travellers';

const scratch = useScratch();
const root = path.dirname(require.resolve('fulmen/package.json'));
const tsx = ['--import', require.resolve('tsx/package.json').replace('package.json', 'dist/loader.mjs')];

const body = (source: string): string => `class Data {
  static source = ${source};
  values = torch.arange(3);
  get(i) { return this.values.get(i).mul(2); }
}`;
const esm = `import { torch } from 'fulmen';\nexport ${body('import.meta.url')}`;
const typed = (text: string): string =>
  `${text.replace('get(i) {', 'get(i: number) {')}\nexport enum Split { Train }`;

/** Sends a `Data` of the file in its arguments. */
const SEND = `import { writeFileSync } from 'node:fs';
import { serialize } from 'fulmen';
const file = await import(process.argv[2]);
const Data = file.Data ?? file.default.Data ?? file.default;
writeFileSync('bytes', await serialize(new Data()));`;

/** Receives it, in a worker if asked to, and checks that its tensors are this Fulmen's. */
const RECEIVE = `const { isMainThread, Worker } = require('node:worker_threads');
if (process.argv[2] === 'worker' && isMainThread) new Worker(__filename);
else {
  const { deserialize, Tensor } = require('fulmen');
  deserialize(require('node:fs').readFileSync('bytes')).then(
    (data) => console.log(data.get(2).item(), data.get(2) instanceof Tensor, data.constructor.name),
    (error) => console.log(error.message),
  );
}`;

function project(type: string, files: Record<string, string>): void {
  mkdirSync(scratch('node_modules'));
  symlinkSync(root, scratch('node_modules', 'fulmen'));
  const all = {
    'package.json': JSON.stringify({ type }),
    'send.mjs': SEND,
    'receive.cjs': RECEIVE,
    ...files,
  };
  for (const [name, text] of Object.entries(all)) writeFileSync(scratch(name), text);
}

async function node(...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)(process.execPath, args, { cwd: scratch(), env: process.env });
  return stdout.trim();
}

test.each([
  ['an ES module with top-level await', 'module', 'data.js', `${esm}\nawait null;`, 'process'],
  [
    'a default export of CommonJS',
    'commonjs',
    'data.js',
    `const { torch } = require('fulmen');\nmodule.exports = ${body('__filename')}`,
    'worker',
  ],
  [
    'a class whose source states its export',
    'module',
    'data.js',
    `import { torch } from 'fulmen';\nexport default ${body("{ url: new URL(import.meta.url), export: 'default' }")}`,
    'worker',
  ],
  ['TypeScript in a module package', 'module', 'data.ts', typed(esm), 'worker'],
  ['TypeScript in a CommonJS package', 'commonjs', 'data.ts', typed(esm), 'process'],
])('%s is imported by plain Node', async (_, type, name, text, place) => {
  project(type, { [name]: text });
  await node(...(name.endsWith('.ts') ? tsx : []), 'send.mjs', `./${name}`);
  expect(await node('receive.cjs', place)).toBe('4 true Data');
});

test('a class that jest compiled is rebuilt by plain Node, under tsx and in a worker', async () => {
  project('module', {});
  writeFileSync(scratch('bytes'), await serialize(new Squares(5)));
  expect(await node('receive.cjs', 'worker')).toBe('4 true Squares');
  expect(await node(...tsx, 'receive.cjs')).toBe('4 true Squares');
});

test('a class that another process sent is rebuilt under jest, as the class that jest loaded', async () => {
  const file = JSON.stringify(require.resolve('./travellers'));
  const send = `require('fulmen').serialize(new (require(${file}).Squares)(5)).then((bytes) => console.log(Buffer.from(bytes).toString('hex')));`;
  project('commonjs', { 'send.cjs': send });
  const hex = await node('--require', require.resolve('tsx/cjs'), 'send.cjs');
  expect(await deserialize(Buffer.from(hex, 'hex'))).toBeInstanceOf(Squares);
});

test('a file that starts a run as it is imported is told to move the class, even if it hides the error', async () => {
  const fit = `if (process.argv[1].includes('receive')) await new Trainer().fit(new BoringModel()).catch(() => {});`;
  const starts = `import { Trainer } from 'fulmen';\nimport { BoringModel } from 'fulmen/testing';\n${esm}\n${fit}`;
  project('module', { 'data.js': starts });
  await node('send.mjs', './data.js');
  expect(await node('receive.cjs')).toMatch(
    /^Trainer.fit: called while '.*data.js' was being imported .* Move Data to a file of its own/,
  );
});

test('a script that gives its own dataset to loader workers is told the same, and does not multiply', async () => {
  const script = `import { DataLoader } from 'fulmen';\n${esm}
const data = Object.assign(new Data(), { length: 3 });
try { for await (const batch of new DataLoader(data, { numWorkers: 1 })); } catch (error) { console.log(error.message); }`;
  project('module', { 'script.js': script });
  expect(await node('script.js')).toContain('Move Data to a file of its own');
});
