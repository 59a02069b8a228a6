// Finds and loads libtorch and the addons. `fulmen setup`, in `cli`, puts them in place.
export type { AddonName } from './addons';
export { SetupError } from './errors';
export { findLibtorch, requireLibtorch, type Libtorch } from './libtorch';
export { loadAddon } from './load';
