// Runs clang-tidy over every source of the last configured build. libtorch's headers make each file slow,
// so a pass is remembered in the user's cache, under a digest of all that could change the verdict.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { pinnedVersion } from '#lib/runtime/libtorch';
import { cacheRoot, packageRoot } from '#lib/runtime/index';
import { run } from '#lib/runtime/setup/programs';

process.chdir(packageRoot);
const passes = path.join(cacheRoot(), 'clang-tidy');
const toolVersion = /version \S+/.exec(execFileSync('clang-tidy', ['--version'], { encoding: 'utf8' }))?.[0];

/** `file`, and the project's headers that it includes at any depth. */
function withHeaders(file: string, found = new Set<string>()): Set<string> {
  if (found.has(file) || !existsSync(file)) return found;
  found.add(file);
  for (const [, header] of readFileSync(file, 'utf8').matchAll(/^#include "(.+)"/gm)) {
    withHeaders(path.join('native', header), found);
  }
  return found;
}

async function check(source: string): Promise<void> {
  const hash = createHash('sha256').update(`${toolVersion} ${pinnedVersion}`);
  for (const file of ['.clang-tidy', 'CMakeLists.txt', ...withHeaders(source)])
    hash.update(readFileSync(file));
  const pass = path.join(passes, hash.digest('hex'));
  if (existsSync(pass)) return;
  console.log(`clang-tidy ${source}`);
  try {
    await run(['clang-tidy', '--quiet', '-p', 'build', source]);
    writeFileSync(pass, '');
  } catch {
    process.exitCode = 1;
  }
}

const commands = JSON.parse(readFileSync('build/compile_commands.json', 'utf8')) as { file: string }[];
const chosen = process.argv.slice(2);
const queue = new Set(
  chosen.length > 0 ? chosen : commands.map(({ file }) => path.relative('.', file)),
).values();

mkdirSync(passes, { recursive: true });
await Promise.all(
  Array.from({ length: Math.min(os.availableParallelism(), 8) }, async () => {
    for (const source of queue) await check(source);
  }),
);
