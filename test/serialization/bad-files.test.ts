import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { FileFormatError, torch } from 'fulmen';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';
import { raw, str, tensorPickle, writeArchive, writePickled } from './archives';

const scratch = useScratch();
useWarnings();

function written(contents: string | Uint8Array): string {
  writeFileSync(scratch('file'), contents);
  return scratch('file');
}

async function goodArchive(): Promise<Buffer> {
  const value = {
    weight: torch.arange(8).float(),
    state: { 0: [1.5, 'a', null] },
    more: new Set([2n ** 70n]),
  };
  await torch.save(value, scratch('good.pt'));
  return readFileSync(scratch('good.pt'));
}

/** Loading may succeed, since not every byte matters, but it may fail in only one way. */
async function expectLoadedOrNamed(loading: Promise<unknown>): Promise<void> {
  const error = await loading.then(
    () => new FileFormatError(),
    (thrown: unknown) => thrown,
  );
  expect(error).toMatchObject({ name: 'FileFormatError' });
}

const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 });

function edited(original: Buffer, changes: [number, number][]): Buffer {
  const bytes = Buffer.from(original);
  for (const [position, byte] of changes) bytes[position % bytes.length] = byte;
  return bytes;
}

describe.each([
  ['torch.load', torch.load],
  ['torch.loadSafetensors', torch.loadSafetensors],
])('%s names', (call, load: (file: string) => Promise<unknown>) => {
  const pointer = 'version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n';

  test.each<[string, string | Uint8Array]>([
    ['empty', ''],
    ['Git LFS pointer', pointer],
    ['Git LFS pointer', Buffer.from(`\ufeff${pointer}`, 'utf16le')],
    ['HTML', '\ufeff\r\n<!DOCTYPE html><title>404</title>'],
    ['before 1.6', raw('\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.\x80\x02M\xe9\x03.')],
    ['bare Python pickle', raw('\x80\x04}\x94.')],
    ['gzip', gzipSync('weights')],
    ['Entry not found', 'Entry not found'],
  ])('a file that is %s', async (cause, contents) => {
    const loading = load(written(contents));
    await expect(loading).rejects.toThrow(FileFormatError);
    await expect(loading).rejects.toThrow(new RegExp(`^${call}: cannot read '.*file': .*${cause}`));
  });

  test('a missing file and a folder', async () => {
    await expect(load(scratch('none'))).rejects.toMatchObject({ code: 'ENOENT' });
    await expect(load(scratch())).rejects.toThrow('it is a folder');
  });
});

describe('an archive', () => {
  test('of another kind points to the right call', async () => {
    await torch.saveSafetensors({}, scratch('weights'));
    await expect(torch.load(scratch('weights'))).rejects.toThrow('Use torch.loadSafetensors');
    await expect(torch.loadSafetensors(written(await goodArchive()))).rejects.toThrow('Use torch.load');
    await expect(torch.load(writeArchive(scratch('a'), { 'constants.pkl': raw('') }))).rejects.toThrow(
      'TorchScript',
    );
    await expect(torch.load(writeArchive(scratch('a'), { archive_format: raw('pt2') }))).rejects.toThrow(
      'export.load',
    );
    await expect(torch.load(writeArchive(scratch('a'), { 'cat.jpg': raw('') }))).rejects.toThrow(
      "['cat.jpg']",
    );
  });

  test('cut anywhere is called truncated', async () => {
    const good = await goodArchive();
    for (let length = 1; length < good.length; length += 23) {
      await expect(torch.load(written(good.subarray(0, length)))).rejects.toThrow('truncated');
    }
  });

  test('with one wrong bit in a tensor fails its checksum, and leaves no tensor behind', async () => {
    const bytes = await goodArchive();
    bytes[bytes.indexOf(torch.arange(8).float().toBytes()) + 9] ^= 1;
    const before = torch.liveTensors();
    await expect(torch.load(written(bytes))).rejects.toThrow("record 'data/0' fails its checksum");
    expect(torch.liveTensors()).toBeLessThanOrEqual(before);
  });

  test('with any bytes changed loads or is called corrupt', async () => {
    const good = await goodArchive();
    const property = fc.asyncProperty(edits, (changes) =>
      expectLoadedOrNamed(torch.load(written(edited(good, changes)))),
    );
    await fc.assert(property, { seed: 2, numRuns: 200 });
  });

  test('that declares more data than its size can hold is refused unread', async () => {
    const bytes = readFileSync(writeArchive(scratch('a'), { 'data.pkl': raw('x') }));
    const entry = bytes.indexOf(raw('PK\x01\x02'));
    bytes.writeUInt16LE(8, entry + 10); // Compressed,
    bytes.writeUInt32LE(2 ** 31, entry + 24); // from two gigabytes.
    await expect(torch.load(written(bytes))).rejects.toThrow('declares 2147483648 bytes');
  });
});

describe('a pickle', () => {
  const load = (body: string): Promise<unknown> => torch.load(writePickled(scratch('x.pt'), body));

  test('never runs what it names', async () => {
    const command = str(`touch ${scratch('ran')}`);
    await expect(load(`cos\nsystem\n${command}\x85R`)).rejects.toThrow(
      "'os.system', and loading never runs code",
    );
    await expect(load('c__main__\nNet\n)\x81}b')).rejects.toThrow(
      "pickled Python class or function '__main__.Net'",
    );
    await expect(load('c__proto__\nconstructor\n)R')).rejects.toThrow(FileFormatError);
    expect(existsSync(scratch('ran'))).toBe(false);
  });

  test('from a GPU says how to load it without one', async () => {
    const file = writePickled(scratch('x.pt'), tensorPickle({}).replace(str('cpu'), str('cuda:99')));
    await expect(torch.load(file)).rejects.toThrow("Pass { mapLocation: 'cpu' }");
    expect(await torch.load(file, { mapLocation: 'cpu' })).toMatchObject({ device: 'cpu', shape: [4] });
  });

  const huge = '\x8a\x06\x00\x00\x00\x00\x00\x01';

  test.each([
    ['a storage larger than its record', tensorPickle({ count: huge }), 'has 16 bytes'],
    ['a tensor larger than its storage', tensorPickle({ size: 'K\x05' }), 'does not fit its storage'],
    ['an offset past the storage', tensorPickle({ offset: huge }), 'does not fit its storage'],
    ['a negative stride', tensorPickle({ stride: 'J\xff\xff\xff\xff' }), 'arguments that it cannot have'],
    [
      'more elements than can be counted',
      tensorPickle({ size: huge + huge, stride: 'K\0K\0' }),
      'does not fit',
    ],
    ['a string longer than the file', 'X\xff\xff\xff\x7f', 'runs past the end'],
    ['an enormous integer', `\x8b\x00\x10\x00\x00${'\x01'.repeat(4096)}`, 'the limit is 255'],
    ['endless nesting', ']'.repeat(100_000) + 'a'.repeat(99_999), 'limit of 256 levels'],
    ['a set that holds itself', '\x8fq\x00(h\x00\x90', 'limit of 256 levels'],
    [
      'many copies of one list',
      `c__builtin__\nset\nq\x00](${'N'.repeat(9000)}e\x85q\x01](${'h\x00h\x01R'.repeat(9000)}e`,
      'many copies',
    ],
  ])('with %s is refused', async (_, body, message) => {
    await expect(load(body)).rejects.toThrow(message);
  });

  test('that doubles a list a hundred times takes a hundred lists', async () => {
    const loaded = (await load(`]q\x00${'h\x00\x86q\x00'.repeat(100)}`)) as unknown[];
    expect(loaded[0] === loaded[1]).toBe(true);
  });

  test('with any bytes changed loads or is refused by name', async () => {
    const good = raw(
      `}(${str('p')}ctorch._utils\n_rebuild_parameter\n(${tensorPickle({})}\x88}tRq\x01K\x01ccollections\nOrderedDict\n)R(${str('k')}h\x01u}bG?\xf0\0\0\0\0\0\0c__builtin__\nset\n](K\x01K\x02e\x85Ru`,
    );
    expect(await load(good.toString('latin1'))).toBeInstanceOf(Map);
    const property = fc.asyncProperty(edits, async (changes) => {
      const file = writePickled(scratch('x.pt'), edited(good, changes).toString('latin1'));
      await expectLoadedOrNamed(torch.load(file, { mapLocation: 'cpu' }));
    });
    await fc.assert(property, { seed: 3, numRuns: 300 });
  });
});

describe('a safetensors file', () => {
  function withHeader(header: object | string, dataLength: number): string {
    const json = Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
    const length = Buffer.alloc(8);
    length.writeUInt32LE(json.length);
    return written(Buffer.concat([length, json, Buffer.alloc(dataLength)]));
  }
  const entry = (shape: unknown, begin: number, end: number, dtype = 'F32'): object => ({
    dtype,
    shape,
    data_offsets: [begin, end],
  });

  test.each<[object | string, number, string]>([
    [{ a: entry([2], 0, 8) }, 4, 'truncated'],
    [{ a: entry([2], 0, 8) }, 12, 'where its header declares'],
    [{ a: entry([2 ** 40], 0, 2 ** 42) }, 8, 'where its header declares'],
    [{ a: entry([3], 0, 8) }, 8, 'wrong length'],
    [{ a: entry([2], 0, 8), b: entry([2], 0, 8) }, 8, 'overlaps another'],
    [{ a: entry([-2], 0, 8) }, 8, "'a' is described as"],
    [{ a: entry([2], 0, 8, 'F4') }, 8, "a dtype that Fulmen lacks: 'F4'"],
    [{ __metadata__: { a: 1 } }, 0, 'metadata'],
    ['{"a": ', 0, 'not JSON'],
    [`{"a": ${'['.repeat(100_000)}${']'.repeat(100_000)}}`, 0, 'corrupt'],
  ])('with a header that lies is refused (%#)', async (header, dataLength, message) => {
    await expect(torch.loadSafetensors(withHeader(header, dataLength))).rejects.toThrow(message);
  });

  test('that declares an enormous header is refused unread', async () => {
    await expect(torch.loadSafetensors(written(raw('\xff\xff\xff\xff\0\0\0\0{}')))).rejects.toThrow(
      'the limit is',
    );
  });

  test('cut or changed anywhere loads or is refused by name', async () => {
    await torch.saveSafetensors({ a: torch.ones([2, 2]), b: torch.arange(3) }, scratch('good'), {
      metadata: { k: 'v' },
    });
    const good = readFileSync(scratch('good'));
    for (let length = 1; length < good.length; length += 7) {
      await expect(torch.loadSafetensors(written(good.subarray(0, length)))).rejects.toThrow('truncated');
    }
    const property = fc.asyncProperty(edits, (changes) =>
      expectLoadedOrNamed(torch.loadSafetensors(written(edited(good, changes)))),
    );
    await fc.assert(property, { seed: 4, numRuns: 200 });
  });
});
