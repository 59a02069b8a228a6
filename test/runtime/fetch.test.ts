// Fetching runs the real pip, over a folder of small wheels in the place of an index.
import { existsSync, mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { distributions, type Wheel } from '#lib/runtime/setup/wheels';
import { folderWith, libtorchFiles, start, writeWheel } from './fixtures';

const index = folderWith();
const torchWheel = writeWheel(index, 'torch', {
  ...libtorchFiles('2.14.1', 'torch/'),
  'torch/lib/libc10.so': 'c'.repeat(200_000),
  'torch/lib/libtorch_cuda.so': '',
  'torch/nn/functional.py': '',
  'torchgen/packaged/ATen/native/native_functions.yaml': '',
  'torch-1.0.dist-info/licenses/LICENSE': '',
});

const script = `
  const { fetchDistribution } = require(${JSON.stringify(require.resolve('#lib/runtime/setup/fetch'))});
  const { distributions } = require(${JSON.stringify(require.resolve('#lib/runtime/setup/wheels'))});
  const [folder, changes] = process.argv.slice(1);
  const interruption = new AbortController();
  process.on('SIGINT', () => interruption.abort());
  fetchDistribution({ ...distributions.cpu, ...JSON.parse(changes) }, folder, interruption.signal).catch((error) => {
    console.error(error.name + ': ' + error.message);
    process.exitCode = 1;
  });`;

const findLinks = (...folders: string[]) => folders.map((folder) => `file://${encodeURI(folder)}`).join(' ');

interface Circumstances {
  wheels?: Wheel[];
  peakBytes?: number;
  env?: NodeJS.ProcessEnv;
}

function fetchInto(cache: string, { env, ...changes }: Circumstances = {}) {
  const distribution = JSON.stringify({ wheels: [torchWheel], peakBytes: 1, ...changes });
  const pip = { PIP_NO_INDEX: '1', PIP_FIND_LINKS: findLinks(index), PIP_NO_CACHE_DIR: '1' };
  return start(process.execPath, ['-e', script, path.join(cache, 'libtorch'), distribution], {
    ...pip,
    ...env,
  });
}

/** An environment whose `python3` answers `--version`, and runs `download` for anything else. */
function withPip(download: string): NodeJS.ProcessEnv {
  const bin = folderWith();
  const contents = `#!/bin/sh\n[ "$3" = --version ] && exit 0\n${download}\n`;
  writeFileSync(path.join(bin, 'python3'), contents, { mode: 0o755 });
  return { PATH: `${bin}:${process.env.PATH}` };
}

const stalledPip = () => withPip('echo stalled $$; exec sleep 60');

test('keeps the CPU libraries, headers, licences and schemas of a wheel, and nothing else', async () => {
  const cache = folderWith();
  expect(await fetchInto(cache).result).toMatchObject({ status: 0 });

  expect(readdirSync(cache)).toEqual(['libtorch']);
  const files = readdirSync(path.join(cache, 'libtorch'), { recursive: true, withFileTypes: true });
  expect(
    files
      .filter((file) => file.isFile())
      .map((file) => file.name)
      .sort(),
  ).toEqual(['LICENSE', 'libc10.so', 'libtorch_cpu.so', 'native_functions.yaml', 'version.h']);
  expect(readFileSync(path.join(cache, 'libtorch/torch/lib/libc10.so'))).toHaveLength(200_000);
});

const variants = folderWith();
writeWheel(variants, 'torch', {}, '1.0+cpu');

test.each<[string, () => NodeJS.ProcessEnv]>([
  [
    'a constraint that pins another torch',
    () => ({ PIP_CONSTRAINT: `${findLinks(folderWith({ pins: 'torch==2' }))}/pins` }),
  ],
  ['a second index with a +cpu variant', () => ({ PIP_FIND_LINKS: findLinks(index, variants) })],
])('%s does not get in the way', async (_name, env) => {
  expect(await fetchInto(folderWith(), { env: env() }).result).toMatchObject({ status: 0 });
});

test('each flavour keeps the libraries that it links, on either architecture', () => {
  const both = [
    'torch/lib/libgomp.so.1',
    'torch/lib/libnvpl_blas_core.so.0',
    'torch/lib/libarm_compute_graph.so',
    'nvidia/cu13/lib/libcupti.so.13',
  ];
  const cudaOnly = [
    'torch/lib/libc10_cuda.so',
    'nvidia/nccl/lib/libnccl.so.2',
    'nvidia/cu13/include/crt/host_config.h',
  ];
  const files = [...both, ...cudaOnly, 'torch/lib/libtorch_python.so', 'nvidia/cu13/lib/libcudart_static.a'];
  expect(files.filter(distributions.cpu.keeps)).toEqual(both);
  expect(files.filter(distributions.cuda.keeps)).toEqual([...both, ...cudaOnly]);
});

test('of two setups at once, one downloads and the other uses its work', async () => {
  const cache = folderWith();
  const results = await Promise.all([fetchInto(cache).result, fetchInto(cache).result]);
  expect(results.map(({ status }) => status)).toEqual([0, 0]);
  expect(results.filter(({ output }) => output.includes('Unpacking torch'))).toHaveLength(1);
  expect(readdirSync(cache)).toEqual(['libtorch']);
});

test('an interruption ends pip and leaves the cache empty', async () => {
  const cache = folderWith();
  const setup = fetchInto(cache, { env: stalledPip() });
  await setup.printed('stalled');
  setup.child.kill('SIGINT');
  const { output } = await setup.result;
  expect(output).toContain('AbortError');
  expect(existsSync(`/proc/${/stalled (\d+)/.exec(output)?.[1]}`)).toBe(false);
  expect(readdirSync(cache)).toEqual([]);
});

test('the next setup clears what a killed one left, and replaces a damaged libtorch', async () => {
  const cache = folderWith({
    'libtorch.partial-a1b2c3/wheels/torch.whl': 'half',
    'libtorch/torch/lib/libc10.so': '',
  });
  mkdirSync(path.join(cache, 'libtorch.lock'));
  utimesSync(path.join(cache, 'libtorch.lock'), 0, 0);
  expect(await fetchInto(cache).result).toMatchObject({ status: 0 });
  expect(readdirSync(cache)).toEqual(['libtorch']);
  expect(existsSync(path.join(cache, 'libtorch/torch/lib/libtorch_cpu.so'))).toBe(true);
});

const wrongHash = { ...torchWheel, x64: '0'.repeat(64), arm64: '0'.repeat(64) };
const fullDisk = 'echo "OSError: [Errno 28] No space left on device" >&2; exit 1';

test.each<[string, () => Circumstances, RegExp]>([
  ['a wrong hash', () => ({ wheels: [wrongHash] }), /does not have its pinned hash/],
  [
    'a wheel that is not to be had',
    () => ({ wheels: [{ ...torchWheel, requirement: 'torch==9' }] }),
    /Check the network/,
  ],
  [
    'an index of variants alone',
    () => ({ env: { PIP_FIND_LINKS: findLinks(variants) } }),
    /\+cpu.*PIP_INDEX_URL/,
  ],
  ['no pip', () => ({ env: { PATH: folderWith() } }), /takes pip.*python3-pip.*LIBTORCH/],
  ['too little space', () => ({ peakBytes: 1e18 }), /GB free.*FULMEN_CACHE/],
  ['a disk that fills up', () => ({ env: withPip(fullDisk) }), /disk is full.*FULMEN_CACHE/],
])('%s leaves the cache empty and says what to do', async (_name, circumstances, advice) => {
  const cache = folderWith();
  const { status, output } = await fetchInto(cache, circumstances()).result;
  expect(output).toMatch(new RegExp(`SetupError: .*${advice.source}`));
  expect(status).toBe(1);
  expect(readdirSync(cache)).toEqual([]);
});

test('a cache that cannot be written names the variable that moves it', async () => {
  const { output } = await fetchInto(path.join(folderWith({ file: '' }), 'file', 'cache')).result;
  expect(output).toMatch(/SetupError: Could not write libtorch.*FULMEN_CACHE/);
});
