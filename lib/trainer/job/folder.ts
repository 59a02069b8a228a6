// A job's folder, on a disk or in a bucket, as the service uses it.
import { randomBytes } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { PassThrough, type Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import { messageOf, MisconfigurationError } from '../../common/errors';
import { warn } from '../../common/warn';
import { checkWritable, withInputFile, writeAtomically } from '../../serialization';
import { makeFolder } from '../../serialization/folders';
import { exists, isUrl, joinLocation } from '../../storage';

const call = 'Trainer.start';

/** A new job's folder. Names sort by time, and are unique among services that share a disk. */
export function newJobFolder(defaultRootDir: string): string {
  const time = new Date().toISOString().replace(/[-:]|\..*/g, '');
  return joinLocation(defaultRootDir, 'lightning_logs', `job_${time}_${randomBytes(4).toString('hex')}`);
}

/** Whether `folder` is a job's. Its ranks can tell only by the name, which is their `defaultRootDir`. */
export function isJobFolder(folder: string): boolean {
  return /\/lightning_logs\/job_\w+$/.test(folder);
}

/** Makes `folder`, or at a URL checks that it can be written. */
export async function makeJobFolder(folder: string): Promise<void> {
  if (isUrl(folder)) return checkWritable(call, folder);
  try {
    makeFolder(folder);
  } catch (cause) {
    const message = `${call}: cannot make the job's folder. Choose another defaultRootDir. ${messageOf(cause)}`;
    throw new MisconfigurationError(message, { cause });
  }
}

/** A stream that adds to `file`. `written` resolves once it has ended and is stored, and a failure is only a warning. */
export function openOutput(file: string): { output: Writable; written: Promise<void> } {
  const output = isUrl(file) ? new PassThrough() : createWriteStream(file, { flags: 'a' });
  const storing =
    output instanceof PassThrough ? writeAtomically(call, file, appended(file, output)) : finished(output);
  const written = storing.catch((error: unknown) => {
    output.destroy();
    warn(`${call}: the job's output is being lost: ${messageOf(error)}`);
  });
  return { output, written };
}

/** An object cannot grow, so it is written again with what earlier attempts left in it. */
async function* appended(url: string, more: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  if (await exists(url)) yield await withInputFile(call, url, (input) => input.read(0, input.size));
  yield* more;
}
