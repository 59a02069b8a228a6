// node-gyp-build ships no types.
declare module 'node-gyp-build' {
  /** The path of the addon under `root` that fits this platform. Throws when there is none. */
  export function resolve(root: string): string;
}
