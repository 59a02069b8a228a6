// `npm run check:install [route...]`: follows the installation guide in empty projects, down to a trained
// model. The default routes are those that CI takes; `all` is every one.
import { execFileSync } from 'node:child_process';
import path from 'node:path';
import { Argument, program } from 'commander';
import { packageRoot } from '#lib/runtime/index';
import { hostArch } from '#lib/runtime/platform';
import { packRelease } from '../release/index';
import { packRuntime } from '../release/runtime';
import { ensureCorePrebuild } from '../support/prebuilds';
import { temporaryFolder } from '../support/temporary';
import { programs } from './programs';
import { registryWith } from './registry';
import { UserProject } from './user-project';

const tools = ['jest@30', 'vitest@4', 'mocha@12', 'typescript@6', '@types/node@20'];

let packed: string | undefined;
let published: Promise<string> | undefined;

/** What `npm pack` makes of this checkout, which has an install script and no runtime packages. */
function cloneTarball(): string {
  const folder = temporaryFolder();
  const pack = () =>
    execFileSync('npm', ['pack', '--silent', '--pack-destination', folder], {
      cwd: packageRoot,
      encoding: 'utf8',
      stdio: ['ignore', 'pipe', 'inherit'],
    });
  return (packed ??= path.join(folder, pack().trim()));
}

/** A project with no Python, compiler or libtorch, whose registry holds a release of this checkout. */
async function withRegistry(...names: Parameters<typeof programs>): Promise<UserProject> {
  const folder = temporaryFolder();
  published ??= packRelease(folder).then(() => registryWith(folder));
  return new UserProject({ registry: await published, programs: await programs(...names) });
}

const routes: Record<string, () => void | Promise<void>> = {
  async npm() {
    const project = await withRegistry();
    project.install('--ignore-scripts', 'fulmen');
    project.run(['npx', 'fulmen', 'doctor'], 'from runtime package');
    project.train('node', 'module.mjs');
    const isStable = process.allowedNodeEnvironmentFlags.has('--permission');
    project.trainRestricted(isStable ? '--permission' : '--experimental-permission');
  },

  async pnpm() {
    const project = await withRegistry('pnpm');
    project.run(['pnpm', 'add', '--ignore-scripts', 'fulmen']);
    project.train('node', 'service.mjs');
  },

  async yarn() {
    const project = await withRegistry('yarn');
    project.run(['yarn', 'config', 'set', 'enableScripts', 'false']);
    project.run(['yarn', 'add', 'fulmen']);
    project.run(['yarn', 'node', '-p', "process.versions.pnp && 'under PnP'"], 'under PnP');
    project.run(['yarn', 'fulmen', 'setup', '--no-cuda'], '.yarn/unplugged/fulmen-runtime');
    project.train('yarn', 'node', 'service.mjs');
  },

  tarball() {
    const project = new UserProject({ python: true });
    project.install('--ignore-scripts', cloneTarball(), ...tools);
    project.run(['npx', 'fulmen', 'setup'], 'Fulmen is ready');
    project.run(['npx', 'fulmen', 'doctor'], 'core.glibc.node');
    project.trainEveryWay();
  },

  'install-script'() {
    const project = new UserProject({ python: true, emptyCache: true });
    project.install('--ignore-scripts=false', cloneTarball());
    project.train('node', 'module.mjs');
  },

  async 'no-python'() {
    const project = new UserProject({ emptyCache: true });
    // The install script cannot fetch libtorch here, which must not fail the install.
    project.install('--ignore-scripts=false', cloneTarball());
    project.install('--ignore-scripts', await packRuntime(hostArch, temporaryFolder()));
    project.train('node', 'module.mjs');
  },

  async 'release-files'() {
    const project = new UserProject({ emptyCache: true });
    const [fulmen, ...runtimes] = (await packRelease(project.folder)).reverse();
    project.install('--ignore-scripts', '--save-optional', ...runtimes);
    project.install('--ignore-scripts', fulmen);
    // A Docker build does this, and it fails unless the lock file has every runtime package.
    project.run(['npm', 'ci', '--ignore-scripts']);
    project.train('node', 'module.mjs');
  },

  git() {
    const project = new UserProject({ compiler: true });
    const commit = execFileSync('git', ['rev-parse', 'HEAD'], { cwd: packageRoot, encoding: 'utf8' }).trim();
    project.install(`git+file://${packageRoot}#${commit}`);
    project.run(['npx', 'fulmen', 'setup'], 'Fulmen is ready');
    project.train('node', 'module.mjs');
  },

  async 'newest-node'() {
    const project = await withRegistry('node');
    project.install('--ignore-scripts', 'fulmen', ...tools, 'vitest@5');
    project.trainEveryWay();
    project.trainRestricted('--permission');
  },

  async 'bun-and-deno'() {
    const project = await withRegistry('bun', 'deno');
    project.run(['bun', 'add', '--ignore-scripts', 'fulmen']);
    project.train('node', 'module.mjs');
    project.run(['bun', 'module.mjs'], 'this is Bun', 1);
    project.run(['deno', 'run', '--allow-all', 'module.mjs'], 'this is Deno', 1);
  },
};

const { args } = program
  .addArgument(new Argument('[route...]').choices([...Object.keys(routes), 'all']))
  .parse();
const named = args.length > 0 ? args : ['npm', 'pnpm', 'yarn', 'tarball'];
await ensureCorePrebuild(hostArch);
for (const name of named.includes('all') ? Object.keys(routes) : named) {
  console.log(name);
  await routes[name]();
}
