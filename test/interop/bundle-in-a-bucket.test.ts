// A minified bundle that trains a model by name, compiled and on two ranks, and keeps all its files in a bucket.
import { execFile } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { promisify } from 'node:util';
import { Fabric, torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { packageRoot } from '#lib/runtime/paths';
import type { Tasks } from '../combinations/fixtures/bundled-program';
import { llama } from '../combinations/fixtures/llama';
import { fourSteps } from '../combinations/fixtures/travelling';
import { useS3 } from '../support/s3';
import { useScratch } from '../support/scratch';

const { remote } = useS3();
const scratch = useScratch();

const PROGRAM = require.resolve('../combinations/fixtures/bundled-program');
const BUILD = `import { build } from 'esbuild'; import fulmen from 'fulmen/bundler';
const [entry, outfile] = process.argv.slice(1);
await build({ entryPoints: [entry], outfile, bundle: true, minify: true, platform: 'node', plugins: [fulmen.esbuild()] });`;

function node(args: string[], cwd: string, variables = {}) {
  return promisify(execFile)(process.execPath, args, { cwd, env: { ...process.env, ...variables } });
}

beforeEach(async () => {
  mkdirSync(scratch('node_modules'));
  symlinkSync(packageRoot, scratch('node_modules', 'fulmen'));
  // The plugin needs an ES module, which jest cannot require.
  await node(['--input-type=module', '-e', BUILD, PROGRAM, scratch('main.cjs')], packageRoot);
  await llama().savePretrained(remote('base'));
});

async function run<Task extends keyof Tasks>(task: Task, variables = {}) {
  const { stdout } = await node(['main.cjs', task, remote()], scratch(), variables);
  return JSON.parse(stdout) as Awaited<ReturnType<Tasks[Task]>>;
}

test('a job that crashes and restarts serves the logits of an unbroken one', async () => {
  const [unbroken, restarted] = [await run('job'), await run('job', { CRASH: '1' })];
  expect(unbroken.compileStats?.replayed).toBeGreaterThan(0);
  expect(restarted).toMatchObject({ restarts: 1, logits: unbroken.logits });
});

test("a Fabric's ranks go on from the checkpoint of one process as that process does", async () => {
  const alone = (to: string, from?: string) =>
    new Fabric({ accelerator: 'cpu' }).launch(fourSteps, remote('base'), to, from);
  await alone(remote('first.ckpt'));
  await alone(remote('expected.ckpt'), remote('first.ckpt'));
  expect((await run('fabric')).replayed).toBeGreaterThan(0);
  const [resumed, expected] = [
    await torch.load(remote('resumed.ckpt')),
    await torch.load(remote('expected.ckpt')),
  ];
  assertClose(resumed, expected, { rtol: 0, atol: 1e-4 });
});
