// Where a SummaryWriter's records go: one file that grows, or at a URL a series of objects.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { writeAtomically } from '../../serialization';
import { isUrl, resolveLocation } from '../../storage';
import { BackgroundWriter } from '../background-writer';
import { RecordFile } from '../record-file';
import { eventRecord } from './events';

/** An object is sent again with all that it holds, so past this size a new one is begun. */
const OBJECT_BYTES = 4 * 2 ** 20;

const header = (): Buffer => eventRecord({ wallTime: Date.now() / 1000, fileVersion: 'brain.Event:2' });

/** A writer of records into new files in `logDir`. */
export function eventWriter(logDir: string): BackgroundWriter<Buffer> {
  let file = newFile(logDir);
  if (!isUrl(file)) {
    const events = new RecordFile(file);
    return new BackgroundWriter(file, (records) => events.append(Buffer.concat(records), header));
  }
  let contents: Buffer | undefined;
  return new BackgroundWriter(file, async (records) => {
    contents = Buffer.concat([contents ?? header(), ...records]);
    await writeAtomically('TensorBoardLogger', file, contents);
    if (contents.length > OBJECT_BYTES) [file, contents] = [newFile(logDir), undefined];
  });
}

/** TensorBoard reads a folder's files in the order of their names, so later files must sort later. */
function newFile(logDir: string): string {
  const suffix = `${process.hrtime.bigint().toString().padStart(20, '0')}${randomBytes(2).toString('hex')}`;
  const name = ['events.out.tfevents', Math.floor(Date.now() / 1000), hostname(), process.pid, suffix];
  return resolveLocation(logDir, name.join('.'));
}
