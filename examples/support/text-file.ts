// Reads text as editors and spreadsheets save it.
import { readFile } from 'node:fs/promises';

const UTF16_MARKS: Partial<Record<string, string>> = { fffe: 'utf-16le', feff: 'utf-16be' };

/** The text of `file`, with `\n` for every line break. A byte order mark overrides `encoding`. */
export async function readText(file: string, encoding = 'utf-8'): Promise<string> {
  const bytes = await readFile(file);
  const actual = UTF16_MARKS[bytes.toString('hex', 0, 2)] ?? encoding;
  const decode = (fatal: boolean) => new TextDecoder(actual, { fatal }).decode(bytes).replace(/\r\n?/g, '\n');
  try {
    return decode(true).normalize();
  } catch {
    const line = decode(false).split('\uFFFD', 1)[0].split('\n').length;
    throw new Error(`${file}, line ${line}: this is not ${actual}. Pass --encoding, such as windows-1252.`);
  }
}
