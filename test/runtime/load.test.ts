import { copyFileSync, realpathSync, renameSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { requireAddon } from '#lib/runtime/addons';
import { loadAddon, packageRoot, requireLibtorch } from '#lib/runtime/index';
import { cacheFolder, runtimePackage } from '#lib/runtime/libtorch';
import { checkPlatform, missingSymbolVersions } from '#lib/runtime/platform';
import { folderWith, libtorchFiles, packageWith, start } from './fixtures';

const libtorch = requireLibtorch();

/** What `expression` gives or throws in a new process, where the runtime of the package at `root` is in scope. */
async function evaluate(
  root: string,
  expression: string,
  env: NodeJS.ProcessEnv,
  ...options: string[]
): Promise<string> {
  const script = `
    const { cudaObstacle, findLibtorch, loadAddon } = require(${JSON.stringify(path.join(root, 'dist/runtime'))});
    try { console.log(${expression}); } catch (error) { console.log(error.name + ': ' + error.message); }`;
  const { status, output } = await start(process.execPath, [...options, '-e', script], env).result;
  expect(status).toBe(0);
  return output.trim();
}

/** A package whose prebuilt core addon is the real one, under `stamp`. */
function prebuiltPackage(stamp: object, files: Record<string, string> = {}): string {
  const prebuild = `prebuilds/core/prebuilds/linux-${process.arch}/core.glibc`;
  const root = packageWith({ [`${prebuild}.json`]: JSON.stringify(stamp), ...files });
  copyFileSync(requireAddon('core', libtorch).file, path.join(root, `${prebuild}.node`));
  return root;
}

const load = "loadAddon('core').torchVersion";
const libtorchStamp = { libtorch: libtorch.version, needs: ['GLIBC_2.17'] };
const real = { LIBTORCH: libtorch.folder };

describe('finding libtorch', () => {
  const inCache = (flavour: 'cpu' | 'cuda') => `${path.basename(cacheFolder(flavour))}/torch/`;

  test('prefers LIBTORCH, then the cache with CUDA, then a runtime package, then the cache without', async () => {
    const project = folderWith({
      [`node_modules/${runtimePackage}/package.json`]: '{}',
      ...libtorchFiles('2.12.0', `node_modules/${runtimePackage}/torch/`),
    });
    const [alone, beside] = [packageWith(), path.join(project, 'node_modules', 'fulmen')];
    renameSync(packageWith(), beside);
    const cpu = libtorchFiles('2.14.0', inCache('cpu'));
    const env = {
      LIBTORCH: '',
      FULMEN_CACHE: folderWith({ ...cpu, ...libtorchFiles('2.13.0', inCache('cuda')) }),
    };

    const version = 'findLibtorch().version';
    expect(await evaluate(beside, version, { ...env, LIBTORCH: folderWith(libtorchFiles('2.11.0')) })).toBe(
      '2.11.0',
    );
    const withoutCuda = { ...env, FULMEN_CACHE: folderWith(cpu) };
    expect(await evaluate(beside, version, env)).toBe('2.13.0');
    expect(await evaluate(beside, version, withoutCuda)).toBe('2.12.0');
    expect(await evaluate(alone, version, withoutCuda)).toBe('2.14.0');
  });

  test('a LIBTORCH that holds no libtorch is an error, not a reason to look further', async () => {
    expect(await evaluate(packageWith(), load, { LIBTORCH: folderWith() })).toMatch(
      /^SetupError: LIBTORCH is .* or unset it/,
    );
  });

  test('with none anywhere, the error names the command that fetches it', async () => {
    const env = { LIBTORCH: '', FULMEN_CACHE: folderWith() };
    expect(await evaluate(packageWith(), load, env)).toMatch(/^SetupError: .*npx fulmen setup/);
  });
});

describe('loading an addon', () => {
  test('gives a new instance each time', () => {
    const [first, second] = [loadAddon('core'), loadAddon('core')];
    expect(first).toMatchObject({ torchVersion: libtorch.version });
    expect(second).not.toBe(first);
  });

  test('takes the prebuilt one when the compiled one is for another libtorch', async () => {
    const compiled = { 'build/Release/core.node': '', 'build/Release/core.json': '{ "libtorch": "2.0.0" }' };
    const root = prebuiltPackage({ libtorch: libtorch.version, needs: ['GLIBC_2.17'] }, compiled);
    expect(await evaluate(root, load, real)).toBe(libtorch.version);
  });

  test('another libtorch gives the expected version, the one found and the override', async () => {
    const message = await evaluate(prebuiltPackage({ libtorch: '2.14.1' }), load, {
      LIBTORCH: folderWith(libtorchFiles('2.11.0')),
    });
    expect(message).toMatch(
      /^SetupError: .*expects libtorch 2\.14\.1, but found 2\.11\.0 .*LIBTORCH.*fulmen setup/,
    );
  });

  test('a prebuild for a newer glibc is refused by name', async () => {
    const root = prebuiltPackage({ libtorch: libtorch.version, needs: ['GLIBC_2.99'] });
    expect(await evaluate(root, load, real)).toMatch(/^SetupError: .*needs GLIBC_2\.99.*fulmen setup/);
  });

  test('an addon that a build left without its stamp is not loaded', async () => {
    const root = packageWith({ 'build/Release/core.node': 'half' });
    expect(await evaluate(root, load, real)).toMatch(/^SetupError: .*not built/);
  });

  test('one that was compiled for another processor is passed over', async () => {
    const elfMachine = process.arch === 'x64' ? 183 : 62;
    const root = prebuiltPackage(libtorchStamp, { 'build/Release/core.json': JSON.stringify(libtorchStamp) });
    writeFileSync(path.join(root, 'build/Release/core.node'), Buffer.alloc(20).fill(elfMachine, 18, 19));
    expect(await evaluate(root, load, real)).toBe(libtorch.version);
  });

  test('a damaged library is an error that names it', async () => {
    const env = { LIBTORCH: folderWith(libtorchFiles('2.14.1')) };
    expect(await evaluate(prebuiltPackage({ libtorch: '2.14.1' }), load, env)).toMatch(
      /^SetupError: Fulmen could not load .*libtorch_cpu\.so/,
    );
  });

  test('a later instance stays with the libtorch that the process has', async () => {
    const reload = `(${load}, process.env.LIBTORCH = ${JSON.stringify(folderWith(libtorchFiles('2.11.0')))},
      Object.keys(require.cache).forEach((file) => delete require.cache[file]),
      require(process.env.ROOT + '/dist/runtime').${load})`;
    const root = prebuiltPackage({ libtorch: libtorch.version });
    expect(await evaluate(root, reload, { ...real, ROOT: root })).toBe(libtorch.version);
  });

  test('without CUDA, the cuda addon is an error that gives the reason', async () => {
    const root = prebuiltPackage({ libtorch: libtorch.version });
    expect(await evaluate(root, "loadAddon('cuda')", real)).toBe(
      'SetupError: CUDA is not available. FULMEN_CUDA is 0.',
    );
    expect(await evaluate(root, 'cudaObstacle()', { ...real, FULMEN_CUDA: '1' })).toContain(
      'fulmen setup --cuda',
    );
  });
});

describe("under Node's permission model", () => {
  const root = prebuiltPackage(libtorchStamp);
  const flag = process.allowedNodeEnvironmentFlags.has('--permission')
    ? '--permission'
    : '--experimental-permission';
  const reading = (...folders: string[]) => [
    flag,
    '--no-warnings',
    ...folders.map((folder) => `--allow-fs-read=${folder}/`),
  ];
  const dependencies = path.join(packageRoot, 'node_modules');
  // Node 20 aborts if a folder is allowed twice.
  const packages = [...new Set([root, dependencies, realpathSync(dependencies)])];

  test('the addon loads with only the packages and libtorch readable', async () => {
    const options = [...reading(...packages, libtorch.folder), '--allow-addons'];
    expect(await evaluate(root, load, { ...real, FULMEN_CUDA: '' }, ...options)).toBe(libtorch.version);
  });

  test('a libtorch that may not be read gives the flag', async () => {
    expect(await evaluate(root, load, real, ...reading(...packages))).toMatch(
      /^SetupError: .*--allow-fs-read/,
    );
  });

  test('addons that may not be loaded give the flag', async () => {
    const options = reading(...packages, libtorch.folder);
    expect(await evaluate(root, load, real, ...options)).toMatch(/^SetupError: .*--allow-addons/);
  });
});

describe('the platform', () => {
  test.each(['Bun', 'Deno'])('%s is refused by name', async (runtime) => {
    const imitation = `(process.versions.${runtime.toLowerCase()} = '1.0.0', ${load})`;
    expect(await evaluate(packageWith(), imitation, real)).toMatch(
      new RegExp(`^SetupError: .*this is ${runtime}`),
    );
  });

  test.each([
    [{ os: 'darwin', arch: 'arm64', musl: false }, /macOS/],
    [{ os: 'win32', arch: 'x64', musl: false }, /Windows.*WSL/],
    [{ os: 'linux', arch: 'x64', musl: true }, /musl/],
    [{ os: 'linux', arch: 's390x', musl: false }, /s390x/],
  ])('%j is refused', (platform, reason) => {
    expect(() => checkPlatform(platform)).toThrow(reason);
  });

  test("symbol versions are looked up in this machine's libraries", () => {
    const versions = ['GLIBC_2.28', 'GLIBC_2.99', 'GLIBC_2.2.99'];
    expect(missingSymbolVersions(versions)).toEqual(['GLIBC_2.99', 'GLIBC_2.2.99']);
  });
});
