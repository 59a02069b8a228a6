// Tells what a file really is from its first bytes, so that a reader can say more than "corrupt".
import { FileFormatError, type InputFile } from './input-file';

/** The magic number that opens a file of the format before PyTorch 1.6, as pickle writes it. */
const LEGACY_MAGIC = Buffer.from('8a0a6cfc9c46f9206aa85019', 'hex').toString('latin1');
const SAVE_AGAIN = 'In Python, load it and write it again with torch.save.';

/** `legacy` is the format of `torch.save` before PyTorch 1.6. */
type Format = 'zip' | 'legacy' | 'safetensors';

/** Which of `formats` the file begins as. If none, it throws and says what the file is instead. */
export async function expectFormat(input: InputFile, ...formats: Format[]): Promise<Format> {
  const head = (await input.read(0, Math.min(input.size, 512))).toString('latin1');
  const found = formatOf(head);
  if (found && formats.includes(found)) return found;
  if (found === 'legacy')
    throw new FileFormatError('it has the format of PyTorch before 1.6. Use torch.load.');
  if (found === 'zip') throw new FileFormatError("it is a zip archive, as PyTorch's are. Use torch.load.");
  if (found) throw new FileFormatError('it is a safetensors file. Use torch.loadSafetensors.');
  const expected = formats.includes('zip') ? 'a PyTorch archive' : 'a safetensors file';
  throw new FileFormatError(otherKind(head) ?? `it is not ${expected}, or its first bytes are corrupt.`);
}

function formatOf(head: string): Format | undefined {
  // A little-endian length that fits in four bytes, then JSON. One such length spells a zip's signature.
  if (head.startsWith('\0\0\0\0', 4) && /^\s*\{/.test(head.slice(8))) return 'safetensors';
  if (head.startsWith('\x80') && head.slice(0, 32).includes(LEGACY_MAGIC)) return 'legacy';
  return head.startsWith('PK\x03\x04') ? 'zip' : undefined;
}

function otherKind(head: string): string | undefined {
  const text = head.replace(/^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)|\0/g, '').trimStart();
  if (head === '') return 'it is empty. Download or save it again.';
  if (text.startsWith('version https://git-lfs')) {
    return 'it is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.';
  }
  if (/^<(!doctype|!--|html|head|body|\?xml)/i.test(text)) {
    return 'it is an HTML or XML page, most likely the error or sign-in page of a failed download. Download it again from a direct link.';
  }
  if (head.startsWith('ustar', 257))
    return `it is a tar archive. Unpack it, unless PyTorch 0.1 wrote it. ${SAVE_AGAIN}`;
  if (head[0] === '\x80' && head[1] >= '\x02' && head[1] <= '\x05') {
    return `it is a bare Python pickle. ${SAVE_AGAIN}`;
  }
  if (head.startsWith('\x1f\x8b')) return 'it is compressed with gzip. Unpack it first.';
  if (head.startsWith('\x93NUMPY')) return `it is a NumPy array. ${SAVE_AGAIN}`;
  if (head.length >= 8 && /^[\t\n\r -~]+$/.test(text)) {
    return `it is text, which begins ${JSON.stringify(text.slice(0, 80))}. If it was downloaded, check the address.`;
  }
  return head.length < 9 ? 'it is truncated. Download or save it again.' : undefined;
}
