// The files that installed packages need at run time. Fulmen starts workers, opens libraries and loads its
// dependencies by paths that no tracer follows, so whole packages are taken.
import { existsSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import path from 'node:path';
import { runtimePackage } from '../../runtime/libtorch';

/** Those of Fulmen's dependencies that only compile. */
const BUILD_TOOLS = ['cmake-js', 'node-addon-api', 'node-api-headers', 'esbuild', 'tsx', 'unplugin'];

/** What is needed of the packages of which much is not. libtorch's version is read from one of its headers. */
const NEEDED: Record<string, RegExp> = {
  fulmen: /^(package\.json|dist\/.*(?<!\.d\.ts)|prebuilds\/.*|build\/Release\/\w+\.(node|json))$/,
  [runtimePackage]: /^(?!torch\/include\/)|\/version\.h$/,
};

type Manifest = Partial<Record<'dependencies' | 'optionalDependencies' | 'peerDependencies', object>>;

/** The files below `folder`, from it, without those of other packages. */
function filesBelow(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    if (entry.name === 'node_modules') return [];
    if (!entry.isDirectory()) return [entry.name];
    return filesBelow(path.join(folder, entry.name)).map((file) => `${entry.name}/${file}`);
  });
}

/** Where Node finds the package `name` from `folder`. */
function locate(name: string, folder: string): string | undefined {
  const candidate = path.join(folder, 'node_modules', name);
  if (existsSync(path.join(candidate, 'package.json'))) return candidate;
  return folder === path.dirname(folder) ? undefined : locate(name, path.dirname(folder));
}

/** Collects packages, with all that they depend on. */
export class PackageFiles {
  readonly files: string[] = [];
  /** The links through which packages are found, as under pnpm, each with its target. */
  readonly links = new Map<string, string>();
  /** The name of the package in each folder that was taken. */
  readonly #names = new Map<string, string>();

  /** Whether a package of this name was taken. */
  has(name: string): boolean {
    return [...this.#names.values()].includes(name);
  }

  /** Takes the package that `name` means in the folder `from`, if it is installed. */
  add(name: string, from: string): void {
    const found = locate(name, from);
    if (!found) return;
    const folder = realpathSync(found);
    if (folder !== found) this.links.set(found, folder);
    if (this.#names.has(folder)) return;
    this.#names.set(folder, name);
    for (const file of filesBelow(folder))
      if (NEEDED[name]?.test(file) ?? true) this.files.push(path.join(folder, file));

    const manifest = JSON.parse(readFileSync(path.join(folder, 'package.json'), 'utf8')) as Manifest;
    const names = Object.keys({
      ...manifest.dependencies,
      ...manifest.optionalDependencies,
      ...manifest.peerDependencies,
    });
    // The runtime package may have been installed beside a Fulmen that does not name it.
    const needed =
      name === 'fulmen' ? [...names.filter((each) => !BUILD_TOOLS.includes(each)), runtimePackage] : names;
    for (const dependency of needed) this.add(dependency, folder);
  }
}
