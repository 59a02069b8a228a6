// What a scheme of URLs must offer. An error of a store gives only its reason, and the caller adds the call and the URL.

/** A file or an object. */
export interface FileStats {
  size: number;
  /** When it was written, in milliseconds since 1970. */
  modifiedMs: number;
}

/** Something directly inside a folder. */
export interface FolderEntry {
  name: string;
  isFile: boolean;
}

/** Bytes that are read by position. */
export interface ByteSource {
  readonly size: number;
  /** Copies bytes from `position` on into `buffer`, and gives how many: at least one, unless there are no more. */
  read(buffer: Buffer, position: number): Promise<number>;
  close(): Promise<void>;
}

/** Bytes in pieces. A piece may be overwritten once the next is asked for. */
export type Pieces = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

/** Objects by URL. Every method waits out a short outage, and none takes an outage for an absence. */
export interface ObjectStore {
  /** Gives `undefined` if there is no such object. */
  stat(url: string): Promise<FileStats | undefined>;
  /** What lies directly below `url`. A prefix that objects share counts as a folder. */
  list(url: string): Promise<FolderEntry[]>;
  /** Rejects with the code `ENOENT` if there is no such object. A read rejects with `ESTALE` once it has been replaced. */
  open(url: string): Promise<ByteSource>;
  /** Replaces the object once all of `pieces` have arrived, and otherwise leaves it as it was. */
  write(url: string, pieces: Pieces): Promise<void>;
  /** Writes a small object unless there is one, and says whether it did. */
  create(url: string, contents: Uint8Array): Promise<boolean>;
  /** Deletes the object, if there is one. */
  remove(url: string): Promise<void>;
}
