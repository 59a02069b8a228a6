// Refuses a Fulmen that was itself bundled: it finds its addons, workers and jobs beside its own files. This file
// imports nothing and each entry point loads it first, because in a bundle the next `require` may already fail.
if (typeof __filename !== 'string' || !/\/runtime\/bundled\.[jt]s$/.test(__filename.replaceAll('\\', '/'))) {
  throw new Error(
    "Fulmen was bundled into this program, and cannot find its native addon from there. Add the plugin of 'fulmen/bundler' to " +
      'the build: fulmen.esbuild(), fulmen.vite(), fulmen.webpack(), or fulmen.next(config) for Next.js.',
  );
}

export {};
