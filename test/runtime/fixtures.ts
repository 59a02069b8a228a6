// Small stand-ins for libtorch and its wheels, and a copy of the package to run them against.
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { crc32 } from 'node:zlib';
import { packageRoot } from '#lib/runtime/paths';
import type { Wheel } from '#lib/runtime/setup/wheels';

type Files = Record<string, string>;

const folders: string[] = [];
afterAll(() => folders.forEach((folder) => rmSync(folder, { recursive: true, force: true })));

export function writeFiles(folder: string, files: Files): void {
  for (const [name, contents] of Object.entries(files)) {
    mkdirSync(path.dirname(path.join(folder, name)), { recursive: true });
    writeFileSync(path.join(folder, name), contents);
  }
}

/** A folder with these files, removed after the tests. */
export function folderWith(files: Files = {}): string {
  const folder = mkdtempSync(path.join(os.tmpdir(), 'fulmen test-'));
  folders.push(folder);
  writeFiles(folder, files);
  return folder;
}

/** The files by which a libtorch is recognised. Its library is not one that loads. */
export function libtorchFiles(version: string, prefix = ''): Files {
  return {
    [`${prefix}lib/libtorch_cpu.so`]: 'not a library',
    [`${prefix}include/torch/headeronly/version.h`]: `#define TORCH_VERSION \\\n  "${version}"\n`,
  };
}

/** Little-endian fields, each given as its width in bytes and its value. */
function fields(...pairs: [number, number][]): Buffer {
  return Buffer.concat(pairs.map(([width, value]) => Buffer.from(Uint32Array.of(value).buffer, 0, width)));
}

function storedZip(files: Files): Buffer {
  let [body, directory] = [Buffer.alloc(0), Buffer.alloc(0)];
  for (const [file, text] of Object.entries(files)) {
    const [name, data] = [Buffer.from(file), Buffer.from(text)];
    const sizes = fields([4, crc32(data)], [4, data.length], [4, data.length], [2, name.length], [2, 0]);
    const common = Buffer.concat([fields([2, 20], [4, 0], [2, 0], [2, 33]), sizes]);
    const location = fields([4, 0], [2, 0], [4, 0], [4, body.length]);
    directory = Buffer.concat([directory, fields([4, 0x02014b50], [2, 20]), common, location, name]);
    body = Buffer.concat([body, fields([4, 0x04034b50]), common, name, data]);
  }
  const count = Object.keys(files).length;
  const end = fields(
    [4, 0x06054b50],
    [4, 0],
    [2, count],
    [2, count],
    [4, directory.length],
    [4, body.length],
    [2, 0],
  );
  return Buffer.concat([body, directory, end]);
}

/** Writes a wheel of `files` into `folder`, and returns its pin. */
export function writeWheel(folder: string, name: string, files: Files, version = '1.0'): Wheel {
  const zip = storedZip({
    ...files,
    [`${name}-${version}.dist-info/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n`,
    [`${name}-${version}.dist-info/WHEEL`]: 'Wheel-Version: 1.0\nTag: py3-none-any\n',
  });
  writeFileSync(path.join(folder, `${name}-${version}-py3-none-any.whl`), zip);
  const hash = createHash('sha256').update(zip).digest('hex');
  return { requirement: `${name}==${version}`, x64: hash, arm64: hash };
}

/** Fulmen as installed with no addons, plus `files`. It has only the folders that setup and the loader need. */
export function packageWith(files: Files = {}): string {
  const root = folderWith({ 'CMakeLists.txt': '', 'native/core/addon.cpp': '', ...files });
  const folders = ['common', 'runtime', 'process', 'storage', 'cli'].map((folder) => `dist/${folder}`);
  for (const part of ['package.json', 'dist/package.json', ...folders]) {
    cpSync(path.join(packageRoot, part), path.join(root, part), { recursive: true });
  }
  symlinkSync(path.join(packageRoot, 'node_modules'), path.join(root, 'node_modules'));
  return root;
}

/** Starts a program. `result` has all that it printed, and `printed(text)` resolves once that includes `text`. */
export function start(program: string, args: string[], env: NodeJS.ProcessEnv = {}) {
  // Two pipes would not keep the order between output and errors.
  const merging = ['-c', 'exec "$0" "$@" 2>&1', program, ...args];
  const child = spawn('/bin/sh', merging, { env: { ...process.env, FULMEN_CUDA: '0', ...env } });
  let output = '';
  child.stdout.on('data', (chunk: Buffer) => child.emit('output', (output += chunk.toString())));
  const printed = (text: string) =>
    new Promise<void>((resolve, reject) => {
      child.on('output', () => output.includes(text) && resolve());
      child.on('close', () => reject(new Error(`Never printed '${text}':\n${output}`)));
    });
  const result = new Promise<{ status: number | null; output: string }>((resolve) => {
    child.on('close', (status) => resolve({ status, output }));
  });
  return { child, printed, result };
}
