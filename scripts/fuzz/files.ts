// Gives the readers mutations of valid files. Most are made inside a sound archive, to get past its checksums.
import { readFileSync, writeFileSync } from 'node:fs';
import { FileFormatError, nn, torch } from 'fulmen';
import { decodeImage } from 'fulmen/vision';
import sharp from 'sharp';
import { messageOf } from '#lib/common/errors';
import { readPickle } from '#lib/serialization/pickle/reader';
import type { Pickled } from '#lib/serialization/pickle/values';
import { writePickle } from '#lib/serialization/pickle/writer';
import { withInputFile, ZipReader } from '#lib/serialization/index';
import { zipArchive } from '#lib/serialization/zip-writer';
import { storageOf } from '#lib/serialization/python/loader';
import { countHandles, dtypeSize } from '#lib/tensor/index';
import { legacyFile, OBJECTS } from '../../test/serialization/archives';
import { mutateBytes, mutateJson, mutateTree, type Mutant } from './mutations';
import { Finding, isFinding, type Pick, type Subject } from './subject';

type Records = Record<string, Buffer>;

/** In the child's own folder. */
const FILE = 'mutant';

const zipOf = (records: Records): Buffer =>
  Buffer.concat([
    ...zipArchive(Object.entries(records).map(([name, bytes]) => ({ name: `a/${name}`, chunks: [bytes] }))),
  ]);

/** `load` must succeed, or refuse the file by its format or its device and keep nothing. `use` may fail. */
function reader<T>(
  name: string,
  count: number,
  mutate: (pick: Pick) => Mutant<Buffer>,
  load: (file: string) => Promise<T>,
  use?: (loaded: T) => unknown,
): Subject {
  const run = async (): Promise<void> => {
    const before = countHandles();
    const loaded = await load(FILE).catch((error: unknown) => {
      const message = messageOf(error);
      if (countHandles() > before) throw new Finding(`leaks after: ${message}`);
      if (isFinding(error) || error instanceof FileFormatError || /mapLocation/.test(message)) throw error;
      throw new Finding(`no FileFormatError: ${message}`);
    });
    torch.scope(() => void use?.(loaded));
  };
  const draw: Subject['draw'] = (pick) => {
    const [bytes, text] = mutate(pick);
    writeFileSync(FILE, bytes);
    return { text, run };
  };
  return { name, count, draw };
}

function weights(): Record<string, torch.Tensor> {
  const matrix = torch.arange(6).float().view([2, 3]);
  return { matrix, view: matrix.t(), flags: matrix.bool(), none: torch.zeros([0, 2]), one: torch.tensor(1n) };
}

async function checkpoints(): Promise<Subject[]> {
  const plain = [1, 2.5, 2n ** 70n, 'text', null, new Set([1]), new Map([[true, 1]]), new Uint8Array(2)];
  await torch.save({ ...weights(), plain, parameter: new nn.Parameter(torch.ones([2])) }, FILE);
  const whole = readFileSync(FILE);
  const records: Records = {};
  await withInputFile('fuzz', FILE, async (input) => {
    const zip = await ZipReader.open(input);
    for (const name of zip.names) records[name] = await zip.read(name, Infinity);
  });
  const { value: tree, persistentIds } = await readPickle(records['data.pkl']);
  const packed = ([pickle, change]: Mutant<Buffer>): Mutant<Buffer> => [
    zipOf({ ...records, 'data.pkl': pickle }),
    change,
  ];
  const mutatePickle = (pick: Pick): Mutant<Buffer> => {
    const [mutant, change] = mutateTree<Pickled>(pick, tree);
    try {
      return [writePickle('fuzz', mutant), change];
    } catch {
      // No pickle describes this tree.
      return mutatePickle(pick);
    }
  };
  const storages = new Map(
    persistentIds.map((id) => storageOf(id)!).map((storage) => [storage.key, storage]),
  );
  const legacyOf = (pickle: Buffer): Buffer =>
    legacyFile(
      pickle,
      Array.from(storages.values(), ({ key, dtype, length }) => [
        key,
        length / dtypeSize(dtype),
        records[`data/${key}`],
      ]),
    );
  const inLegacy = ([pickle, change]: Mutant<Buffer>): Mutant<Buffer> => [legacyOf(pickle), change];
  const load = (file: string) => torch.load<unknown>(file);
  return [
    reader('zip', 1500, (pick) => mutateBytes(pick, whole), load),
    reader('pickle.bytes', 1500, (pick) => packed(mutateBytes(pick, records['data.pkl'])), load),
    reader('pickle.tree', 1500, (pick) => packed(mutatePickle(pick)), load),
    reader('legacy.bytes', 1500, (pick) => mutateBytes(pick, legacyOf(records['data.pkl'])), load),
    reader('legacy.tree', 1000, (pick) => inLegacy(mutatePickle(pick)), load),
    reader('objects.bytes', 2000, (pick) => packed(mutateBytes(pick, OBJECTS)), load),
  ];
}

async function safetensors(): Promise<Subject[]> {
  await torch.saveSafetensors(weights(), FILE, { metadata: { format: 'pt' } });
  const whole = readFileSync(FILE);
  const end = 8 + whole.readUInt32LE();
  const mutateHeader = (pick: Pick): Mutant<Buffer> => {
    const [header, change] = mutateJson(pick, whole.subarray(8, end));
    const mutant = Buffer.concat([Buffer.alloc(8), header, whole.subarray(end)]);
    mutant.writeUInt32LE(header.length);
    return [mutant, change];
  };
  const load = (file: string) => torch.loadSafetensors(file);
  return [
    reader('safetensors.bytes', 1000, (pick) => mutateBytes(pick, whole), load),
    reader('safetensors.tree', 1000, mutateHeader, load),
  ];
}

/** The programs that the tests of `torch.export.load` use. One that still loads is run too. */
function programs(): Subject[] {
  const recorded = new URL('../../test/reference/recorded/exports.json', import.meta.url);
  const cases = JSON.parse(
    readFileSync(recorded, 'utf8'),
    (_, value: { $tensor?: string; dtype: torch.DType; shape: number[] } | null) =>
      value?.$tensor
        ? torch.fromBytes(Buffer.from(value.$tensor, 'base64'), value.dtype, value.shape)
        : value,
  ) as Record<string, { records: Record<string, string>; inputs: unknown[] }>;

  return Object.entries(cases).map(([name, { records: texts, inputs }]) => {
    const records: Records = {};
    for (const [record, text] of Object.entries(texts))
      records[record] = Buffer.from(text, record.endsWith('.json') ? 'utf8' : 'base64');
    const graph = 'models/model.json';
    const configs = Object.keys(records).filter((record) => record.endsWith('config.json'));
    const mutate = (pick: Pick): Mutant<Buffer> => {
      const record = pick([graph, graph, graph, pick(configs)]);
      const [bytes, change] = pick([mutateJson, mutateJson, mutateJson, mutateBytes])(pick, records[record]);
      return [zipOf({ ...records, [record]: bytes }), `${record}: ${change}`];
    };
    return reader(`pt2.${name}`, 200, mutate, torch.export.load, (model) => model.forward(...inputs));
  });
}

function images(): Promise<Subject[]> {
  const pixels = Uint8Array.from({ length: 8 * 8 * 4 }, (_, index) => index * 37);
  const formats = ['jpeg', 'png', 'webp', 'gif', 'tiff', 'avif'] as const;
  return Promise.all(
    formats.map(async (format) => {
      const whole = await sharp(pixels, { raw: { width: 8, height: 8, channels: 4 } })
        .toFormat(format)
        .toBuffer();
      return reader(`image.${format}`, 200, (pick) => mutateBytes(pick, whole), decodeImage);
    }),
  );
}

/** The readers of pickles, safetensors, exported programs and images. */
export async function files(): Promise<Subject[]> {
  return [...(await checkpoints()), ...(await safetensors()), ...programs(), ...(await images())];
}
