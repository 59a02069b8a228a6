// Locations, which are local paths or URLs, and the stores and servers behind them.
export { exists, listFolder, removeFile, statFile } from './files';
export {
  checkLocal,
  expandHome,
  fromFileUrl,
  isUrl,
  joinLocation,
  nameBelow,
  parentOf,
  resolveLocation,
} from './locations';
export type { ByteSource, FolderEntry, Pieces } from './object-store';
export { storeOf, withStore } from './stores';
