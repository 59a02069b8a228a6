// Unpacks chosen files of a wheel, with a progress bar.
import { createWriteStream } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import path from 'node:path';
import { pipeline } from 'node:stream/promises';
import { SingleBar } from 'cli-progress';
import { openPromise, type Entry } from 'yauzl';

/** Writes the files of `wheel` that `keeps` accepts under `folder`. yauzl refuses a path that leads out of it. */
export async function unpackWheel(
  wheel: string,
  folder: string,
  keeps: (file: string) => boolean,
  signal: AbortSignal,
): Promise<void> {
  const [name] = path.basename(wheel).split('-');
  const bar = new SingleBar({ format: `Unpacking ${name} {bar} {percentage}%`, stream: process.stdout });
  const zip = await openPromise(wheel, { autoClose: false });
  try {
    const entries: Entry[] = [];
    for await (const entry of zip.eachEntry()) {
      if (!entry.fileName.endsWith('/') && keeps(entry.fileName)) entries.push(entry);
    }
    if (!process.stdout.isTTY) console.log(`Unpacking ${name}`);
    bar.start(
      entries.reduce((bytes, entry) => bytes + entry.uncompressedSize, 0),
      0,
    );
    for (const entry of entries) {
      const file = path.join(folder, entry.fileName);
      await mkdir(path.dirname(file), { recursive: true });
      const contents = await zip.openReadStreamPromise(entry);
      const written = pipeline(contents, createWriteStream(file), { signal });
      contents.on('data', (chunk: Buffer) => bar.increment(chunk.length));
      await written;
    }
  } finally {
    bar.stop();
    zip.close();
  }
}
