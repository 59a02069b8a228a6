// `npm run check:install [route...]`: follows the installation guide in empty projects, down to a trained
// model. Run `npm run prebuild` first. The default route is the quick one that CI takes; `all` is every one.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import path from 'node:path';
import { packageRoot } from '#lib/runtime/index';
import { temporaryFolder } from '../support/temporary';
import { UserProject } from './user-project';

const tools = ['jest@30', 'typescript@6', '@types/node@20'];

/** Runs an npm command that writes one tarball into the folder named last, and returns that tarball. */
function pack(...args: string[]): string {
  const folder = temporaryFolder();
  execFileSync('npm', ['--silent', ...args, folder], {
    cwd: packageRoot,
    stdio: ['ignore', 'ignore', 'inherit'],
  });
  return path.join(folder, readdirSync(folder)[0]);
}

const tarball = pack('pack', '--pack-destination');

const routes: Record<string, () => void> = {
  tarball() {
    const project = new UserProject({ python: true });
    project.install('--ignore-scripts', tarball, ...tools);
    project.run(['npx', 'fulmen', 'setup'], 'Fulmen is ready');
    project.run(['npx', 'fulmen', 'doctor'], 'core.glibc.node');
    project.trainEveryWay();
  },

  'install-script'() {
    const project = new UserProject({ python: true, emptyCache: true });
    project.install('--ignore-scripts=false', tarball);
    project.train('module.mjs');
  },

  'no-python'() {
    const project = new UserProject({ emptyCache: true });
    // The install script cannot fetch libtorch here, which must not fail the install.
    project.install('--ignore-scripts=false', tarball);
    project.install('--ignore-scripts', pack('run', 'pack:runtime', '--'));
    project.train('module.mjs');
  },

  git() {
    const project = new UserProject({ compiler: true });
    const commit = execFileSync('git', ['rev-parse', 'HEAD'], { cwd: packageRoot, encoding: 'utf8' }).trim();
    project.install(`git+file://${packageRoot}#${commit}`);
    project.run(['npx', 'fulmen', 'setup'], 'Fulmen is ready');
    project.train('module.mjs');
  },

  'newest-node'() {
    const project = new UserProject({ python: true });
    // This is where the npm package `node` gets its binary from.
    const newest = `node-linux-${process.arch}`;
    project.install('--ignore-scripts', '--no-bin-links', tarball, `${newest}@latest`, ...tools);
    const node = path.join(project.folder, 'node_modules', newest, 'bin', 'node');
    project.run([node, 'node_modules/fulmen/dist/cli/main.js', 'setup'], 'Fulmen is ready');
    project.trainEveryWay(node);
    execFileSync(node, ['--version'], { stdio: 'inherit' });
  },
};

const chosen = process.argv.slice(2);
for (const name of chosen.includes('all') ? Object.keys(routes) : chosen.length > 0 ? chosen : ['tarball']) {
  if (!Object.hasOwn(routes, name))
    throw new Error(`No route '${name}': choose from ${Object.keys(routes).join(', ')}.`);
  console.log(name);
  routes[name]();
}
