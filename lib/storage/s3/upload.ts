// Sends an object of any length with a few parts of it in memory. S3 shows it only once the last has arrived.
import { createHash } from 'node:crypto';
import { markHandled } from '../../common/promises';
import { HttpError } from '../http';
import type { Pieces } from '../object-store';
import type { Connection } from './connection';

const PART_BYTES = 8 * 2 ** 20;
const PARTS_IN_FLIGHT = 4;

/**
 * The metadata that holds the writer's time in milliseconds. S3's own times are whole seconds, which cannot tell
 * the newer of two checkpoints, and change when a bucket is copied.
 */
export const WRITTEN_AT = 'fulmen-written-at';

/** An object, in the SDK's words. */
export interface Address {
  Bucket: string;
  Key: string;
}

const stamp = (s3: Connection): Record<string, string> => ({ [WRITTEN_AT]: String(s3.timestamp()) });

/** With its checksum, a body that was damaged on the way is refused. */
function checked(body: Uint8Array): { Body: Uint8Array; ContentMD5: string } {
  return { Body: body, ContentMD5: createHash('md5').update(body).digest('base64') };
}

/** Writes an object in one request. `IfNoneMatch: '*'` refuses to replace one. */
export async function put(
  s3: Connection,
  target: Address & { IfNoneMatch?: '*' },
  body: Uint8Array,
): Promise<void> {
  const request = { ...target, ...checked(body), Metadata: stamp(s3) };
  await s3.send((client) => client.putObject(request));
}

/** Writes `pieces` as one object. Each part is tried again by itself, and a failure discards those that were sent. */
export async function upload(s3: Connection, address: Address, pieces: Pieces): Promise<void> {
  let multipart: MultipartUpload | undefined;
  try {
    for await (const { bytes, isLast } of partsOf(pieces)) {
      if (isLast && !multipart) return await put(s3, address, bytes);
      multipart ??= await MultipartUpload.start(s3, address);
      await multipart.add(bytes);
    }
    await multipart?.complete();
  } catch (error) {
    await multipart?.abort();
    throw error;
  }
}

/** An upload may have 10,000 parts, so after 4,000 they double with each thousand. That allows for a terabyte. */
function partLength(index: number): number {
  return PART_BYTES * 2 ** Math.max(Math.floor(index / 1000) - 3, 0);
}

async function* partsOf(pieces: Pieces): AsyncGenerator<{ bytes: Buffer; isLast: boolean }> {
  let [index, filled] = [0, 0];
  let part = Buffer.allocUnsafe(partLength(index));
  for await (const piece of pieces) {
    for (let done = 0; done < piece.length;) {
      if (filled === part.length) {
        yield { bytes: part, isLast: false };
        [part, filled] = [Buffer.allocUnsafe(partLength(++index)), 0];
      }
      const length = Math.min(piece.length - done, part.length - filled);
      part.set(piece.subarray(done, done + length), filled);
      done += length;
      filled += length;
    }
  }
  yield { bytes: part.subarray(0, filled), isLast: true };
}

class MultipartUpload {
  readonly #parts: Promise<{ PartNumber: number; ETag?: string }>[] = [];
  readonly #aborting = new AbortController();

  private constructor(
    private readonly s3: Connection,
    private readonly upload: Address & { UploadId: string | undefined },
    private readonly writtenAt: string,
  ) {}

  static async start(s3: Connection, address: Address): Promise<MultipartUpload> {
    const Metadata = stamp(s3);
    const { UploadId } = await s3.send((client) => client.createMultipartUpload({ ...address, Metadata }));
    return new MultipartUpload(s3, { ...address, UploadId }, Metadata[WRITTEN_AT]);
  }

  /** Starts to send a part, and resolves when there is room for another. */
  async add(bytes: Buffer): Promise<void> {
    const { signal } = this.#aborting;
    const PartNumber = this.#parts.length + 1;
    const request = { ...this.upload, ...checked(bytes), PartNumber };
    const sent = this.s3
      .send((client) => client.uploadPart(request, { abortSignal: signal }), signal)
      .then(({ ETag }) => ({ PartNumber, ETag }));
    void markHandled(sent);
    this.#parts.push(sent);
    await this.#parts.at(-PARTS_IN_FLIGHT);
  }

  async complete(): Promise<void> {
    const request = { ...this.upload, MultipartUpload: { Parts: await Promise.all(this.#parts) } };
    try {
      await this.s3.send((client) => client.completeMultipartUpload(request));
    } catch (error) {
      // If only the answer to an earlier attempt was lost, the upload is gone because it has become the object.
      if (!(error instanceof HttpError && error.status === 404 && (await this.#isStored()))) throw error;
    }
  }

  async abort(): Promise<void> {
    this.#aborting.abort();
    await Promise.allSettled(this.#parts);
    await this.s3.trySend((client) => client.abortMultipartUpload(this.upload));
  }

  async #isStored(): Promise<boolean> {
    const { Bucket, Key } = this.upload;
    const head = await this.s3.send((client) => client.headObject({ Bucket, Key })).catch(() => undefined);
    return head?.Metadata?.[WRITTEN_AT] === this.writtenAt;
  }
}
