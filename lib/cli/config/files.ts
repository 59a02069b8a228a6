// Reads the text of a config file, in whichever encoding an editor or a shell gave it.
import { closeSync, fstatSync, openSync, readSync } from 'node:fs';
import { codeOf, messageOf } from '../../common/errors';
import { UsageError } from '../exit';

const MAX_BYTES = 2 ** 20;

/** The text of `file`, which may be a pipe. */
export function readText(file: string): string {
  // A pipe can be read once, so the ranks that run this command again find its text in their environment.
  const variable = `FULMEN_CONFIG_${process.ppid}_${file}`;
  const inherited = process.env[variable];
  if (inherited !== undefined) return inherited;
  try {
    const { bytes, isPipe } = readBytes(file);
    const text = decode(bytes);
    if (text.trim() === '') throw new Error('it is empty. Whatever wrote it may have failed.');
    if (isPipe) process.env[`FULMEN_CONFIG_${process.pid}_${file}`] = text;
    return text;
  } catch (error) {
    const isMissing = codeOf(error) === 'ENOENT';
    const reason = isMissing ? 'there is no such file.' : messageOf(error);
    throw new UsageError(`cannot read the config '${file}': ${reason}`, { cause: error });
  }
}

function readBytes(file: string): { bytes: Buffer; isPipe: boolean } {
  const descriptor = openSync(file, 'r');
  try {
    const bytes = Buffer.alloc(MAX_BYTES + 1);
    let length = 0;
    for (let count; (count = readSync(descriptor, bytes, length, bytes.length - length, null)) > 0;)
      length += count;
    if (length > MAX_BYTES) throw new Error(`it is larger than the limit of ${MAX_BYTES} bytes.`);
    return { bytes: bytes.subarray(0, length), isPipe: !fstatSync(descriptor).isFile() };
  } finally {
    closeSync(descriptor);
  }
}

/** PowerShell's `>` writes UTF-16, with a byte order mark. The decoder drops any mark. */
function decode(bytes: Buffer): string {
  const mark = bytes.toString('hex', 0, 2);
  const encoding = mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8';
  const text = new TextDecoder(encoding).decode(bytes);
  // Badly encoded text is allowed in comments only.
  const line = text.split('\n').findIndex((line) => /[\0\uFFFD]/.test(line.replace(/(^|\s)#[^'"\0]*$/, '')));
  if (line < 0) return text;
  throw new Error(`line ${line + 1} is not UTF-8 text. Save the file as UTF-8.`);
}
