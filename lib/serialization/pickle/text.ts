// Strings as a pickle holds them: UTF-8, in which a lone surrogate takes three bytes like its neighbours.
const LONE_SURROGATE = /(\p{Surrogate})/u;

/** The bytes of `text`. */
export function encodeText(text: string): Buffer {
  if (!LONE_SURROGATE.test(text)) return Buffer.from(text);
  const pieces = text.split(LONE_SURROGATE).map((piece, index) => {
    if (index % 2 === 0) return Buffer.from(piece);
    const unit = piece.charCodeAt(0);
    return Buffer.of(0xed, 0x80 | ((unit >> 6) & 0x3f), 0x80 | (unit & 0x3f));
  });
  return Buffer.concat(pieces);
}

/** The string that `bytes` spell. */
export function decodeText(bytes: Buffer): string {
  const plain = bytes.toString();
  if (!plain.includes('\ufffd')) return plain;
  // No byte gives more than one code unit.
  const units = Buffer.allocUnsafe(2 * bytes.length);
  let [start, length] = [0, 0];
  for (let at = 0; at < bytes.length - 2; at++) {
    if (bytes[at] !== 0xed || bytes[at + 1] >> 5 !== 0b101 || bytes[at + 2] >> 6 !== 0b10) continue;
    if (at > start) length += units.write(bytes.toString('utf8', start, at), length, 'utf16le');
    length = units.writeUInt16LE(0xd000 | ((bytes[at + 1] & 0x3f) << 6) | (bytes[at + 2] & 0x3f), length);
    start = at + 3;
  }
  return units.toString('utf16le', 0, length) + bytes.toString('utf8', start);
}
