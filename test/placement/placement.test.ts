// Where tensors are put, on a device over host memory that refuses mixed operands. None of this is a GPU result.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { nodeCommand, reportsOf, start } from '../support/ranks';
import { checks } from './checks';

let folder: string;
let failures: Record<string, string | null>;

beforeAll(async () => {
  const build = path.join(packageRoot, 'build');
  folder = mkdtempSync(path.join(tmpdir(), 'fulmen-'));
  execFileSync('cmake', ['--build', build, '--target', 'stand_in'], { env: process.env, encoding: 'utf8' });
  const addon = path.join(build, 'Release', 'stand_in.node');
  const command = nodeCommand(path.join(__dirname, 'on-stand-in.ts'), addon, folder);
  [failures] = reportsOf<typeof failures>(await start(command, { FULMEN_CUDA: 0 }).ending);
});

afterAll(() => rmSync(folder, { recursive: true, force: true }));

test.each(Object.keys(checks))('on the stand-in device, %s', (name) => {
  expect(failures[name]).toBeNull();
});
