import { readFileSync } from 'node:fs';
import { torch } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { listFolder, statFile } from '#lib/storage/files';
import { useS3, type Fault } from '../support/s3';
import { useScratch } from '../support/scratch';
import { useWarnings } from '../support/warnings';

const { s3, remote } = useS3();
const scratch = useScratch();
const warnings = useWarnings();

const small = { weight: torch.arange(6).reshape([2, 3]) };
/** 20 MB, which is three parts to write and five blocks to read. */
const large = { weight: torch.arange(2_500_000) };

/** Gives `fault` to the first `times` requests that match. */
function failing(pattern: RegExp, fault: Fault, times = 1): void {
  s3.fault = (request) => (pattern.test(request) && times-- > 0 ? fault : undefined);
}

const count = (pattern: RegExp): number => s3.requests.filter((request) => pattern.test(request)).length;

describe('a file at a URL', () => {
  test.each([
    ['small', small],
    ['large', large],
  ])('that is %s has the bytes of a local one', async (_, value) => {
    await torch.save(value, remote('a.pt'));
    await torch.save(value, scratch('a.pt'));
    expect((await s3.read(remote('a.pt'))).equals(readFileSync(scratch('a.pt')))).toBe(true);
  });

  test('is written in parts and read in ranges', async () => {
    await torch.save(large, remote('a.pt'));
    assertClose(await torch.load(remote('a.pt')), large);
    expect([count(/^PUT.*partNumber/), count(/^GET/)]).toEqual([3, 5]);
  });

  test('may be safetensors', async () => {
    await torch.saveSafetensors(large, remote('a.safetensors'));
    assertClose(await torch.loadSafetensors(new URL(remote('a.safetensors'))), large);
  });

  test('keeps the characters of its name', async () => {
    const name = "epoch=1 loss=+0.5 100%25 #?&é(it's).pt";
    await torch.save(small, remote(name, name));
    assertClose(await torch.load(remote(name, name)), small);
    expect(await listFolder(remote(name))).toEqual([{ name, isFile: true }]);
  });

  test('is newer than one that was written in the same second', async () => {
    for (const name of ['b.pt', 'a.pt']) await torch.save(small, remote(name));
    const [a, b] = [await statFile(remote('a.pt')), await statFile(remote('b.pt'))];
    expect(a!.modifiedMs).toBeGreaterThan(b!.modifiedMs);
  });

  test('that is missing has the code of a missing file', async () => {
    await expect(torch.load(remote('a.pt'))).rejects.toMatchObject({
      code: 'ENOENT',
      message: `torch.load: cannot read '${remote('a.pt')}': there is no such file.`,
    });
  });

  test('in a missing bucket is refused by name', async () => {
    await expect(listFolder('s3://absent/run')).rejects.toThrow(/'s3:\/\/absent\/run'.*NoSuchBucket/);
  });

  test('is refused at once with a wrong secret', async () => {
    process.env.AWS_SECRET_ACCESS_KEY = 'wrong';
    await expect(torch.save(small, remote('a.pt'))).rejects.toThrow(/HTTP 403.*Check the credentials/);
    expect(s3.requests).toHaveLength(1);
  });
});

describe('an upload', () => {
  test.each<[string, RegExp, Fault]>([
    ['its start is refused', /^POST.*uploads/, 503],
    ['a part is dropped', /partNumber=2/, 'drop'],
    ['the answer to its completion is lost', /^POST.*uploadId/, 'lose'],
  ])('succeeds when %s', async (_, pattern, fault) => {
    failing(pattern, fault);
    await torch.save(large, remote('a.pt'));
    expect(count(pattern)).toBe(2);
    assertClose(await torch.load(remote('a.pt')), large);
  });

  test('warns once of an outage that lasts', async () => {
    failing(/^PUT/, 503, 4);
    await torch.save(small, remote('a.pt'));
    expect(warnings).toEqual([expect.stringContaining('S3 is failing (HTTP 503')]);
  });

  describe('that fails for good', () => {
    beforeEach(async () => {
      await torch.save(small, remote('a.pt'));
      process.env.FULMEN_STORAGE_PATIENCE = '0';
      failing(/partNumber=3/, 500, Infinity);
      await expect(torch.save(large, remote('a.pt'))).rejects.toThrow(
        /cannot write.*out of reach \(HTTP 500/,
      );
    });

    test('leaves the older object', async () => assertClose(await torch.load(remote('a.pt')), small));

    test('leaves no parts to pay for', async () => expect(await s3.openUploads()).toBe(0));
  });
});

describe('a download', () => {
  beforeEach(() => torch.save(large, remote('a.pt')));

  test('asks again for only the block that was cut', async () => {
    failing(/^GET/, 'cut');
    assertClose(await torch.load(remote('a.pt')), large);
    expect(count(/^GET/)).toBe(6);
  });

  test('gives the whole of the new object if it is replaced meanwhile', async () => {
    const newer = { weight: large.weight.neg() };
    let gets = 0;
    s3.fault = async (request) => {
      if (request.startsWith('GET') && ++gets === 2) await torch.save(newer, remote('a.pt'));
      return undefined;
    };
    assertClose(await torch.load(remote('a.pt')), newer);
  });

  test('does not call the file corrupt when the server fails inside it', async () => {
    process.env.FULMEN_STORAGE_PATIENCE = '0';
    let gets = 0;
    s3.fault = (request) => (request.startsWith('GET') && ++gets > 1 ? 503 : undefined);
    await expect(torch.load(remote('a.pt'))).rejects.toThrow("a.pt': S3 is out of reach");
  });
});
