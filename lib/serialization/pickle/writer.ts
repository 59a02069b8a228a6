// Writes a pickle of protocol 2, with only the instructions that `torch.load(weights_only=True)` accepts.
import { MAX_PICKLE_BYTES, MAX_PICKLE_INSTRUCTIONS } from '../limits';
import { Op } from './opcodes';
import { encodeText } from './text';
import { BIGINT_BYTES, pickledCall, pickledTuple, type Pickled } from './values';

type Compound = Extract<Pickled, object>;

/** The bytes that describe `value`. Only lists and dicts may contain themselves. */
export function writePickle(call: string, value: Pickled): Buffer {
  const writer = new Writer(call);
  writer.emit(Op.PROTO, 2, 1);
  writer.write(value);
  writer.emit(Op.STOP);
  return writer.written;
}

class Writer {
  private buffer = Buffer.allocUnsafe(4096);
  private length = 0;
  private instructions = 0;
  /** Objects by identity, and globals by name. */
  private readonly memo = new Map<object | string, number>();

  constructor(private readonly call: string) {}

  get written(): Buffer {
    return this.buffer.subarray(0, this.length);
  }

  write(value: Pickled): void {
    if (value === null) return this.emit(Op.NONE);
    if (typeof value === 'boolean') return this.emit(value ? Op.NEWTRUE : Op.NEWFALSE);
    if (typeof value === 'string') return this.counted(Op.BINUNICODE, 4, encodeText(value));
    if (typeof value !== 'object') return this.integer(value);
    const key = value.kind === 'global' ? value.name : value;
    const index = this.memo.get(key);
    if (index !== undefined) return this.emit(Op.LONG_BINGET, index, 4);
    this.compound(value);
  }

  /** Writes `op`, then `argument` as an unsigned integer of `width` bytes. */
  emit(op: number, argument = 0, width = 0): void {
    const start = this.reserve(1 + width);
    this.buffer[start] = op;
    if (width > 0) this.buffer.writeUIntLE(argument, start + 1, width);
    this.instructions++;
  }

  private compound(value: Compound): void {
    switch (value.kind) {
      case 'float': {
        this.emit(Op.BINFLOAT);
        const start = this.reserve(8);
        this.buffer.writeDoubleBE(value.value, start);
        return;
      }
      case 'list':
        this.emit(Op.EMPTY_LIST);
        this.remember(value);
        return this.marked(value.items, Op.APPENDS);
      case 'dict':
        this.emit(Op.EMPTY_DICT);
        this.remember(value);
        return this.marked(value.items, Op.SETITEMS);
      case 'persistent':
        this.write(value.id);
        return this.emit(Op.BINPERSID);
      case 'global':
        this.emit(Op.GLOBAL);
        this.append(Buffer.from(`${value.name.replace(/\.(?=[^.]*$)/, '\n')}\n`));
        return this.remember(value.name);
      case 'tuple':
        this.marked(value.items, Op.TUPLE);
        return this.remember(value);
      // Protocol 2 has no instruction for bytes or sets, and spells them as calls.
      case 'bytes':
        this.write(pickledCall('_codecs.encode', Buffer.from(value.value).toString('latin1'), 'latin1'));
        return this.remember(value);
      case 'set':
        this.write(pickledCall('builtins.set', { kind: 'list', items: value.items }));
        return this.remember(value);
      case 'call':
        this.write({ kind: 'global', name: value.callee });
        this.write(pickledTuple(value.args));
        this.emit(Op.REDUCE);
        return this.remember(value);
    }
  }

  private integer(value: number | bigint): void {
    if (typeof value === 'number') {
      if (value >= 0 && value < 256) return this.emit(Op.BININT1, value, 1);
      if (value >= -(2 ** 31) && value < 2 ** 31) return this.emit(Op.BININT, value >>> 0, 4);
    }
    const whole = BigInt(value);
    let length = typeof value === 'bigint' ? BIGINT_BYTES : 5;
    while (BigInt.asIntN(8 * length, whole) !== whole) length++;
    const digits = BigInt.asUintN(8 * length, whole).toString(16);
    this.counted(Op.LONG1, 1, Buffer.from(digits.padStart(2 * length, '0'), 'hex').reverse());
  }

  private marked(items: readonly Pickled[], closing: number): void {
    this.emit(Op.MARK);
    for (const item of items) this.write(item);
    this.emit(closing);
  }

  private counted(op: number, width: number, bytes: Buffer): void {
    this.emit(op, bytes.length, width);
    this.append(bytes);
  }

  private remember(key: object | string): void {
    this.emit(Op.LONG_BINPUT, this.memo.size, 4);
    this.memo.set(key, this.memo.size);
  }

  private append(bytes: Buffer): void {
    const start = this.reserve(bytes.length);
    bytes.copy(this.buffer, start);
  }

  /** Makes room for `length` bytes, and gives where they start. It refuses what the reader would. */
  private reserve(length: number): number {
    const start = this.length;
    this.length += length;
    if (this.length > MAX_PICKLE_BYTES || this.instructions >= MAX_PICKLE_INSTRUCTIONS) {
      throw new RangeError(
        `${this.call}: what is not in tensors is past the limit of ${MAX_PICKLE_BYTES} bytes or ${MAX_PICKLE_INSTRUCTIONS} pickle instructions. Save long arrays as tensors.`,
      );
    }
    if (this.length > this.buffer.length) this.buffer = Buffer.concat([this.buffer], 2 * this.length);
    return start;
  }
}
