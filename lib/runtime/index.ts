// Finds and loads libtorch and the addons. The folder `setup` puts them in place.
export type { AddonName } from './addons';
export { SetupError } from './errors';
export { findLibtorch, requireLibtorch, type Libtorch } from './libtorch';
export { cudaObstacle, loadAddon } from './load';
export { cacheRoot, packageRoot } from './paths';
export { hasNvidiaDriver } from './platform';
