// `s3://bucket/key`, on Amazon S3 or any server that speaks its protocol.
import type { HeadObjectCommandOutput } from '@aws-sdk/client-s3';
import { MisconfigurationError } from '../../common/errors';
import { BlockReader } from '../block-reader';
import { HttpError, readBody } from '../http';
import { parseUrl } from '../locations';
import type { ByteSource, FileStats, FolderEntry, ObjectStore, Pieces } from '../object-store';
import { Connection } from './connection';
import { put, upload, WRITTEN_AT, type Address } from './upload';

const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof HttpError && statuses.includes(error.status);

function folderAt(url: string): Address {
  const { host, key } = parseUrl(url);
  if (/^[\w.-]+$/.test(host)) return { Bucket: host, Key: key };
  throw new MisconfigurationError(
    'it names no bucket. Write s3://bucket/key, and any server in AWS_ENDPOINT_URL.',
  );
}

function objectAt(url: string): Address {
  const address = folderAt(url);
  if (address.Key !== '' && !url.endsWith('/')) return address;
  throw new MisconfigurationError('it is a bucket or a folder. Give the URL of a file.');
}

class S3Store implements ObjectStore {
  #latest: { variables: string; connection: Connection } | undefined;

  async stat(url: string): Promise<FileStats | undefined> {
    const found = await this.#head(objectAt(url));
    if (!found) return undefined;
    const modifiedMs = Number(found.Metadata?.[WRITTEN_AT]) || Number(found.LastModified);
    return { size: found.ContentLength ?? 0, modifiedMs };
  }

  async list(url: string): Promise<FolderEntry[]> {
    const { Bucket, Key } = folderAt(url);
    const Prefix = Key && `${Key}/`;
    const entries: FolderEntry[] = [];
    let ContinuationToken: string | undefined;
    do {
      const request = { Bucket, Prefix, Delimiter: '/', ContinuationToken };
      const page = await this.#connect().send((client) => client.listObjectsV2(request));
      for (const { Key: key = '' } of page.Contents ?? [])
        entries.push({ name: key.slice(Prefix.length), isFile: true });
      for (const { Prefix: prefix = '' } of page.CommonPrefixes ?? [])
        entries.push({ name: prefix.slice(Prefix.length, -1), isFile: false });
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (ContinuationToken);
    // Consoles mark a folder with an empty object that bears its name.
    return entries.filter(({ name }) => name !== '');
  }

  async open(url: string): Promise<ByteSource> {
    const address = objectAt(url);
    const found = await this.#head(address);
    if (!found) throw Object.assign(new Error('there is no such object.'), { code: 'ENOENT' });
    const version = { ...address, IfMatch: found.ETag };
    return new BlockReader(found.ContentLength ?? 0, (...range) => this.#fetchRange(version, ...range));
  }

  async write(url: string, pieces: Pieces): Promise<void> {
    await upload(this.#connect(), objectAt(url), pieces);
  }

  async create(url: string, contents: Uint8Array): Promise<boolean> {
    try {
      await put(this.#connect(), { ...objectAt(url), IfNoneMatch: '*' }, contents);
    } catch (error) {
      if (hasStatus(error, 409, 412)) return false;
      // Some servers have no conditional writes.
      if (!hasStatus(error, 501)) throw error;
      if (await this.stat(url)) return false;
      await put(this.#connect(), objectAt(url), contents);
    }
    return true;
  }

  async remove(url: string): Promise<void> {
    const address = objectAt(url);
    try {
      await this.#connect().send((client) => client.deleteObject(address));
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
    }
  }

  /** The connection for the present `AWS_` variables. It is kept, because finding credentials can take requests. */
  #connect(): Connection {
    const variables = JSON.stringify(Object.entries(process.env).filter(([name]) => name.startsWith('AWS_')));
    if (this.#latest?.variables !== variables) this.#latest = { variables, connection: new Connection() };
    return this.#latest.connection;
  }

  async #head(address: Address): Promise<HeadObjectCommandOutput | undefined> {
    try {
      return await this.#connect().send((client) => client.headObject(address));
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    }
  }

  /** The bytes from `start` up to `end` of the version of an object that `IfMatch` names. */
  async #fetchRange(
    version: Address & { IfMatch?: string },
    start: number,
    end: number,
    signal: AbortSignal,
  ): Promise<Buffer> {
    const request = { ...version, Range: `bytes=${start}-${end - 1}` };
    try {
      return await this.#connect().send(async (client) => {
        const { Body } = await client.getObject(request, { abortSignal: signal });
        const bytes = await readBody(Body as AsyncIterable<Uint8Array>, end - start);
        if (bytes?.length === end - start) return bytes;
        throw new Error('the server did not send the range of bytes that it was asked for.');
      }, signal);
    } catch (cause) {
      if (!hasStatus(cause, 404, 412, 416)) throw cause;
      throw Object.assign(new Error('it was replaced while it was read.', { cause }), { code: 'ESTALE' });
    }
  }
}

/** The store of `s3://` URLs. It loads the AWS SDK at its first request. */
export const s3Store: ObjectStore = new S3Store();
