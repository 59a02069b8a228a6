// The header of a safetensors file: its length in eight bytes, then JSON that places each tensor in the data.
import { describe, isArray, isPlainObject } from '../common/values';
import { dtypeSize, type DType } from '../tensor';
import { expectFormat } from './file-kind';
import { corrupt, FileFormatError, type InputFile } from './input-file';
import { MAX_DIMENSIONS, MAX_HEADER_BYTES } from './limits';
import { isCount } from './storage';

/** The key under which the header holds the file's own notes. */
export const METADATA = '__metadata__';

const LENGTH_BYTES = 8;

const CODES = new Map(
  Object.entries<DType>({
    BOOL: 'bool', U8: 'uint8', I8: 'int8', U16: 'uint16', I16: 'int16', U32: 'uint32', I32: 'int32', U64: 'uint64', I64: 'int64',
    F8_E4M3: 'float8_e4m3fn', F8_E5M2: 'float8_e5m2', F16: 'float16', BF16: 'bfloat16', F32: 'float32', F64: 'float64', C64: 'complex64',
  }),
); // prettier-ignore

/** One tensor of a file, whose `length` bytes lie in row-major order. */
export interface Entry {
  name: string;
  dtype: DType;
  shape: number[];
  length: number;
}

/** The tensors' data starts at `start`, and follows in the order of `entries` without a gap. */
export interface Header {
  entries: Entry[];
  metadata: Record<string, string>;
  start: number;
}

/** The format's name for `dtype`, if it has one. */
export function dtypeCode(dtype: DType): string | undefined {
  return [...CODES.keys()].find((code) => CODES.get(code) === dtype);
}

/** Whether `value` can be a file's metadata. */
export function isMetadata(value: unknown): value is Record<string, string> {
  return isPlainObject(value) && Object.values(value).every((text) => typeof text === 'string');
}

/** All that comes before the data, padded so that the data is aligned. */
export function encodeHeader(entries: readonly Entry[], metadata: object | null): Buffer {
  let end = 0;
  const fields = entries.map(({ name, dtype, shape, length }): [string, object] => [
    name,
    { dtype: dtypeCode(dtype), shape, data_offsets: [end, (end += length)] },
  ]);
  const json = JSON.stringify(Object.fromEntries(metadata ? [[METADATA, metadata], ...fields] : fields));
  const length = Math.ceil(Buffer.byteLength(json) / 8) * 8;
  if (length > MAX_HEADER_BYTES) {
    throw new RangeError(
      `torch.saveSafetensors: the header has ${length} bytes; the limit is ${MAX_HEADER_BYTES}.`,
    );
  }
  const header = Buffer.alloc(LENGTH_BYTES + length, ' ');
  header.writeBigUInt64LE(BigInt(length));
  header.write(json, LENGTH_BYTES);
  return header;
}

/** Reads the header, and checks that it accounts for every byte of the file exactly once. */
export async function readHeader(input: InputFile): Promise<Header> {
  await expectFormat(input, 'safetensors');
  const length = (await input.read(0, LENGTH_BYTES)).readUInt32LE();
  if (length > MAX_HEADER_BYTES) {
    throw new FileFormatError(`it declares a header of ${length} bytes; the limit is ${MAX_HEADER_BYTES}.`);
  }
  const start = LENGTH_BYTES + length;
  if (start > input.size) throw corrupt('it ends inside its header');
  const { [METADATA]: metadata, ...fields } = parse(await input.read(LENGTH_BYTES, length));
  if (metadata != null && !isMetadata(metadata)) throw corrupt('its metadata is not an object of strings');

  const entries = Object.entries(fields).map(([name, field]) => checkEntry(name, field));
  entries.sort((a, b) => a.offset - b.offset || a.length - b.length);
  let end = 0;
  for (const { name, offset, length } of entries) {
    if (offset !== end) throw corrupt(`the tensor ${describe(name)} overlaps another or follows a gap`);
    end += length;
  }
  if (start + end !== input.size)
    throw corrupt(`it has ${input.size} bytes, where its header declares ${start + end}`);
  return { entries, metadata: metadata ?? {}, start };
}

function parse(json: Buffer): Record<string, unknown> {
  try {
    return JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(json)) as Record<string, unknown>;
  } catch {
    throw corrupt('its header is not JSON');
  }
}

function checkEntry(name: string, field: unknown): Entry & { offset: number } {
  const {
    dtype: code,
    shape,
    data_offsets: offsets,
  } = isPlainObject(field) ? field : ({} as Record<string, unknown>);
  const isCounts = (value: unknown): value is number[] =>
    isArray(value) && value.length <= MAX_DIMENSIONS && value.every(isCount);
  if (typeof code !== 'string' || !isCounts(shape) || !isCounts(offsets) || offsets.length !== 2) {
    throw corrupt(`the tensor ${describe(name)} is described as ${describe(field)}`);
  }
  const dtype = CODES.get(code);
  if (!dtype)
    throw new FileFormatError(
      `the tensor ${describe(name)} has a dtype that Fulmen lacks: ${describe(code)}.`,
    );
  const length = shape.reduce((product, size) => product * size, dtypeSize(dtype));
  if (offsets[1] - offsets[0] !== length) {
    throw corrupt(
      `the ${dtype} tensor ${describe(name)} of shape ${describe(shape)} is given the wrong length`,
    );
  }
  return { name, dtype, shape, length, offset: offsets[0] };
}
