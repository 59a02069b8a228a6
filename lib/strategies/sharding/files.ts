// Tensors that live in files. Each file is mapped into memory and unlinked at once, so none is left however
// the process ends, and the kernel reads and writes its pages as they are used.
import { randomUUID } from 'node:crypto';
import { closeSync, mkdirSync, openSync, unlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { messageOf } from '../../common/errors';
import { product } from '../../common/shapes';
import { dtypeSize, empty, scope, type DType, type Tensor } from '../../tensor';
import { mapFile } from '../../tensor/paging';

/** A smaller tensor is not worth one of the mappings that a process may have. */
export const MIN_FILE_BYTES = 4096;

/** An uninitialised tensor in a file in `folder`, unless it is tiny. */
export function emptyInFile(shape: readonly number[], dtype: DType, folder = tmpdir()): Tensor {
  const bytes = product(shape) * dtypeSize(dtype);
  if (bytes < MIN_FILE_BYTES) return empty([...shape], { dtype });
  let descriptor: number | undefined;
  try {
    mkdirSync(folder, { recursive: true });
    const file = path.join(folder, `fulmen-${randomUUID()}`);
    const opened = (descriptor = openSync(file, 'wx+', 0o600));
    unlinkSync(file);
    return scope(() =>
      mapFile(opened, bytes)
        .view(dtype)
        .view([...shape]),
    );
  } catch (error) {
    throw new Error(
      `Sharding: ${bytes} bytes could not be offloaded to '${folder}'. Make room there, or set nvmePath. ${messageOf(error)}`,
      { cause: error },
    );
  } finally {
    if (descriptor !== undefined) closeSync(descriptor);
  }
}
