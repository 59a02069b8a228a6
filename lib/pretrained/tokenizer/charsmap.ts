// SentencePiece's table of normalisation rules: the size of a double-array trie over UTF-8, the trie, and then
// the replacements, each closed by a zero byte.
import { FileFormatError } from '../../serialization';

const HAS_LEAF = 1 << 8;
const IS_WIDE = 1 << 9;
const IS_VALUE = 1 << 31;

const offsetOf = (unit: number): number => (unit >>> 10) << (unit & IS_WIDE ? 8 : 0);

/** The function that gives the replacement of the shortest prefix of a text that has a rule in `base64`. */
export function readCharsmap(base64: string): (text: string) => string | undefined {
  const table = Buffer.from(base64, 'base64');
  const trieBytes = table.length < 4 ? Infinity : table.readUInt32LE(0);
  if (trieBytes % 4 !== 0 || 4 + trieBytes > table.length)
    throw new FileFormatError('Tokenizer: the precompiled_charsmap is truncated or corrupt.');
  const replacements = table.subarray(4 + trieBytes);
  const unitAt = (node: number): number =>
    4 * node < trieBytes ? table.readInt32LE(4 + 4 * node) : IS_VALUE;
  return (text) => {
    let node = offsetOf(unitAt(0));
    for (const byte of Buffer.from(text)) {
      const unit = unitAt((node ^= byte));
      if (byte === 0 || (unit & (IS_VALUE | 0xff)) !== byte) return undefined;
      node ^= offsetOf(unit);
      if (!(unit & HAS_LEAF)) continue;
      const start = unitAt(node) & ~IS_VALUE;
      return replacements.toString('utf8', start, replacements.indexOf(0, start));
    }
    return undefined;
  };
}
