// Parses a pickle into inert values. It imports nothing and calls nothing, does not recurse, and takes time
// and memory in proportion to the bytes that it is given.
import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { corrupt, FileFormatError } from '../input-file';
import { MAX_INTEGER_BYTES, MAX_PICKLE_INSTRUCTIONS } from '../limits';
import { Op } from './opcodes';
import { decodeText } from './text';
import { BIGINT_BYTES, isKind, pickledTuple, type Pickled } from './values';

const INSTRUCTIONS_PER_TURN = 100_000;
const NAME = /^[^\p{C}\ufffd]{1,1000}$/u;

/** One pickle. */
export interface Pickle {
  value: Pickled;
  /** Every reference to something outside it. */
  persistentIds: Pickled[];
  /** The bytes that it takes. */
  length: number;
}

/** The pickle with which `bytes` begin. */
export async function readPickle(bytes: Buffer): Promise<Pickle> {
  if (bytes.length > 0 && bytes[0] !== Op.PROTO) {
    throw new FileFormatError(
      'its pickle is corrupt or of protocol 0 or 1. Save it with protocol 2, the default.',
    );
  }
  const machine = new Machine(bytes);
  for (let count = 1; count <= MAX_PICKLE_INSTRUCTIONS; count++) {
    if (!machine.step())
      return { value: machine.pop(), persistentIds: machine.persistentIds, length: machine.position };
    if (count % INSTRUCTIONS_PER_TURN === 0) await setImmediate();
  }
  throw new FileFormatError(
    `its pickle is past the limit of ${MAX_PICKLE_INSTRUCTIONS} instructions. Save long lists as tensors.`,
  );
}

/** A string of Python 2, which is text or binary data. */
function textOrBytes(value: Buffer): Pickled {
  return isUtf8(value) ? value.toString() : { kind: 'bytes', value };
}

/** Pickle's stack machine. */
class Machine {
  position = 0;
  readonly persistentIds: Pickled[] = [];
  private readonly stack: Pickled[] = [];
  private readonly marks: number[] = [];
  private readonly memo = new Map<number, Pickled>();

  constructor(private readonly bytes: Buffer) {}

  /** Runs one instruction, and says whether more follow. */
  step(): boolean {
    const op = this.unsigned(1);
    if (op === Op.STOP) return false;
    const value = this.valueOf(op);
    if (value === undefined) this.applyEffect(op);
    else this.stack.push(value);
    return true;
  }

  pop(): Pickled {
    const value = this.top();
    this.stack.pop();
    return value;
  }

  /** What an instruction pushes, or `undefined` if it is not one that pushes. */
  // prettier-ignore
  private valueOf(op: number): Pickled | undefined {
    switch (op) {
      case Op.NONE: return null;
      case Op.NEWTRUE: return true;
      case Op.NEWFALSE: return false;
      case Op.BININT1: return this.unsigned(1);
      case Op.BININT2: return this.unsigned(2);
      case Op.BININT: return this.unsigned(4) | 0;
      case Op.LONG1: return this.integer(this.unsigned(1));
      case Op.LONG4: return this.integer(this.unsigned(4));
      case Op.BINFLOAT: return { kind: 'float', value: this.bytes.readDoubleBE(this.advance(8)) };
      case Op.SHORT_BINUNICODE: return decodeText(this.take(this.unsigned(1)));
      case Op.BINUNICODE: return decodeText(this.take(this.unsigned(4)));
      case Op.SHORT_BINSTRING: return textOrBytes(this.take(this.unsigned(1)));
      case Op.BINSTRING: return textOrBytes(this.take(this.unsigned(4)));
      case Op.SHORT_BINBYTES: return { kind: 'bytes', value: this.take(this.unsigned(1)) };
      case Op.BINBYTES: return { kind: 'bytes', value: this.take(this.unsigned(4)) };
      case Op.BYTEARRAY8: return { kind: 'bytes', value: this.take(this.unsigned(4) + this.unsigned(4) * 2 ** 32) };
      case Op.EMPTY_LIST: return { kind: 'list', items: [] };
      case Op.EMPTY_DICT: return { kind: 'dict', items: [] };
      case Op.EMPTY_SET: return { kind: 'set', items: [] };
      case Op.FROZENSET: return { kind: 'set', items: this.popToMark() };
      case Op.EMPTY_TUPLE: return pickledTuple([]);
      case Op.TUPLE1: return pickledTuple(this.popMany(1));
      case Op.TUPLE2: return pickledTuple(this.popMany(2));
      case Op.TUPLE3: return pickledTuple(this.popMany(3));
      case Op.TUPLE: return pickledTuple(this.popToMark());
      case Op.GLOBAL: return this.global([this.line(), this.line()]);
      case Op.STACK_GLOBAL: return this.global(this.popMany(2));
      case Op.REDUCE:
      case Op.NEWOBJ: return this.call(this.popMany(2));
      case Op.NEWOBJ_EX: return this.call(this.popMany(3));
      case Op.BINPERSID: return this.persistent(this.pop());
      case Op.BINGET: return this.recall(this.unsigned(1));
      case Op.LONG_BINGET: return this.recall(this.unsigned(4));
      default: return undefined;
    }
  }

  // prettier-ignore
  private applyEffect(op: number): void {
    switch (op) {
      case Op.PROTO: this.advance(1); break;
      case Op.FRAME: this.advance(8); break;
      case Op.MARK: this.marks.push(this.stack.length); break;
      case Op.POP: this.pop(); break;
      case Op.POP_MARK: this.popToMark(); break;
      case Op.BINPUT: this.memo.set(this.unsigned(1), this.top()); break;
      case Op.LONG_BINPUT: this.memo.set(this.unsigned(4), this.top()); break;
      case Op.MEMOIZE: this.memo.set(this.memo.size, this.top()); break;
      case Op.APPEND: this.extend('list', this.popMany(1)); break;
      case Op.APPENDS: this.extend('list', this.popToMark()); break;
      case Op.ADDITEMS: this.extend('set', this.popToMark()); break;
      case Op.SETITEM: this.extend('dict', this.popMany(2)); break;
      case Op.SETITEMS: this.extend('dict', this.popToMark()); break;
      case Op.BUILD: this.build(this.pop()); break;
      default: throw this.fault(`the unknown instruction 0x${op.toString(16)}`);
    }
  }

  private extend(kind: 'list' | 'set' | 'dict', items: Pickled[]): void {
    const target = this.top();
    if (!isKind(target, kind, 'call')) throw this.fault(`items for what is not a ${kind}`);
    if (kind === 'dict' && items.length % 2 === 1) throw this.fault('a key without a value');
    if (kind === 'dict' && target.kind === 'call') target.isKeyed = true;
    for (const item of items) target.items.push(item);
  }

  private build(state: Pickled): void {
    const target = this.top();
    if (!isKind(target, 'call')) throw this.fault('state for what is not an object');
    target.state = state;
  }

  private global([module, name]: Pickled[]): Pickled {
    if (typeof module !== 'string' || typeof name !== 'string' || !NAME.test(module + name)) {
      throw this.fault('a bad name');
    }
    return { kind: 'global', name: `${module === '__builtin__' ? 'builtins' : module}.${name}` };
  }

  private call([callee, args]: Pickled[]): Pickled {
    if (!isKind(args, 'tuple')) throw this.fault('a call without arguments');
    // What a call returns is never a name that has a builder, so the inner call is the one to report.
    if (isKind(callee, 'call'))
      return { kind: 'call', callee: `${callee.callee.slice(0, 200)}()`, args: [], items: [] };
    if (!isKind(callee, 'global')) throw this.fault('a call of what is not a function');
    return { kind: 'call', callee: callee.name, args: args.items, items: [] };
  }

  private persistent(id: Pickled): Pickled {
    // The format before 1.6 stores a module's class as ('module', class, file, source text).
    if (isKind(id, 'tuple') && id.items[0] === 'module' && isKind(id.items[1], 'global')) return id.items[1];
    this.persistentIds.push(id);
    return { kind: 'persistent', id };
  }

  private recall(key: number): Pickled {
    const value = this.memo.get(key);
    if (value === undefined) throw this.fault('a reference to nothing');
    return value;
  }

  private top(): Pickled {
    if (this.stack.length <= (this.marks.at(-1) ?? 0)) throw this.fault('an empty stack');
    return this.stack[this.stack.length - 1];
  }

  private popMany(count: number): Pickled[] {
    if (this.stack.length - count < (this.marks.at(-1) ?? 0)) throw this.fault('an empty stack');
    return this.stack.splice(-count);
  }

  private popToMark(): Pickled[] {
    const mark = this.marks.pop();
    if (mark === undefined) throw this.fault('the end of a sequence that never began');
    return this.stack.splice(mark);
  }

  /** A little-endian, two's-complement integer, as a number if that is exact and it was not saved as a `bigint`. */
  private integer(length: number): number | bigint {
    const bytes = this.take(length);
    if (length > MAX_INTEGER_BYTES) {
      throw new FileFormatError(`it holds an integer of ${length} bytes; the limit is ${MAX_INTEGER_BYTES}.`);
    }
    const value = BigInt.asIntN(8 * length, BigInt(`0x0${Buffer.from(bytes).reverse().toString('hex')}`));
    return length < BIGINT_BYTES && Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  private line(): string {
    const end = this.bytes.indexOf('\n', this.position);
    if (end < 0) throw this.fault('a name without an end');
    return this.bytes.toString('utf8', this.advance(end + 1 - this.position), end);
  }

  private unsigned(length: number): number {
    return this.bytes.readUIntLE(this.advance(length), length);
  }

  private take(length: number): Buffer {
    return this.bytes.subarray(this.advance(length), this.position);
  }

  /** Moves past `length` bytes, and gives where they start. */
  private advance(length: number): number {
    if (length > this.bytes.length - this.position) throw this.fault('a value that runs past the end');
    this.position += length;
    return this.position - length;
  }

  private fault(what: string): FileFormatError {
    return corrupt(`its pickle has ${what} at byte ${this.position}`);
  }
}
