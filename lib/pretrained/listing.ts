// The names of a model's files, and the way to each.
import { joinLocation, listFolder } from '../storage';

/** The files at the top of a folder or repository, and one level down. */
export interface Listing {
  names: string[];
  /** The path or URL of one of `names`, once it can be read. */
  fetch(name: string): Promise<string>;
  /** Why the Hub was not asked, if these are only the files in the cache. */
  cachedBecause?: string;
}

/** The listing of a folder, on a disk or in a bucket. */
export async function folderListing(folder: string): Promise<Listing> {
  const names: string[] = [];
  for (const { name, isFile } of await listFolder(folder)) {
    // A link may lead to either kind, and a file lists as an empty folder.
    const inner = isFile ? [] : await listFolder(joinLocation(folder, name));
    names.push(...(inner.length > 0 ? inner.map((entry) => `${name}/${entry.name}`) : [name]));
  }
  return { names, fetch: (name) => Promise.resolve(joinLocation(folder, name)) };
}
