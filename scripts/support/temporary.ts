import { mkdtempSync, rmSync } from 'node:fs';
import os from 'node:os';
import path from 'node:path';

/** A new empty folder, which is removed when the script ends. */
export function temporaryFolder(): string {
  const folder = mkdtempSync(path.join(os.tmpdir(), 'fulmen-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
