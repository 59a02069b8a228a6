// Packages that only some programs need. They are optional peers, loaded at first use.
import { createRequire } from 'node:module';
import { MisconfigurationError } from './errors';

/** The package `name`, or an error that says how to get it. */
export function requirePeer<T>(call: string, name: string): T {
  const load = createRequire(__filename);
  try {
    load.resolve(name);
  } catch (error) {
    throw new MisconfigurationError(`${call}: this needs the package ${name}. Run: npm install ${name}`, {
      cause: error,
    });
  }
  return load(name) as T;
}
