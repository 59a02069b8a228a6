// The adapter for Rollup, Rolldown and Vite. They give entries one copy of what those share, so each file with a
// source becomes an entry of its own.
import { FULMEN, type Adapter } from './adapter';

/** The part of Rollup's plugin context that is used here. */
interface Context {
  getModuleInfo(id: string): { isEntry: boolean } | null;
  emitFile(chunk: { type: 'chunk'; id: string; preserveSignature: 'strict' }): string;
}

/** What Rollup tells of a reference to an emitted file. */
interface FileUrl {
  referenceId: string;
  /** The way to the file from the chunk that refers to it. */
  relativePath: string;
  format: string;
}

/** A new adapter. */
export function rollupAdapter(): Adapter {
  const references = new Set<string>();

  /** Vite would give the address from which a browser fetches the file. */
  function resolveFileUrl({ referenceId, relativePath, format }: FileUrl): string | undefined {
    if (!references.has(referenceId)) return undefined;
    return `(${format === 'es' ? 'import.meta.url' : '__filename'} + ${JSON.stringify(`/../${relativePath}`)})`;
  }

  return {
    locate(id, context: Context) {
      // Fulmen refuses this URL if it turns out to be the file that the program was started from.
      if (context.getModuleInfo(id)?.isEntry) return { url: 'import.meta.url' };
      const reference = context.emitFile({ type: 'chunk', id, preserveSignature: 'strict' });
      references.add(reference);
      return { url: `import.meta.ROLLUP_FILE_URL_${reference}` };
    },
    hooks: {
      enforce: 'pre',
      resolveId: { filter: { id: FULMEN }, handler: (id) => ({ id, external: true }) },
      vite: { apply: 'build', resolveFileUrl },
    },
  };
}
