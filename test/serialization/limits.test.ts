// Whatever a writer accepts, its reader loads.
import { readFileSync, writeFileSync } from 'node:fs';
import { deserialize, serialize, torch, type Tensor } from 'fulmen';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

type Named = Record<string, Tensor>;

const throughArchive = <T>(value: T) =>
  torch.save(value, scratch('x')).then(() => torch.load<T>(scratch('x')));
const throughBytes = async <T>(value: T) => deserialize<T>(await serialize(value));
const throughSafetensors = (value: Named) =>
  torch.saveSafetensors(value, scratch('x')).then(() => torch.loadSafetensors(scratch('x')));

const ones = (count: number): number[] => Array<number>(count).fill(1);
const nested = (depth: number, inner: unknown): unknown => (depth === 0 ? inner : [nested(depth - 1, inner)]);

describe.each<[string, (value: Named) => Promise<Named>]>([
  ['torch.save', throughArchive],
  ['torch.saveSafetensors', throughSafetensors],
  ['serialize', throughBytes],
])('%s', (call, copy) => {
  test('keeps a tensor of 128 dimensions', async () => {
    const shape = [3, 2, ...ones(126)];
    const { x } = await copy({ x: torch.arange(6).view(2, 3).t().view(shape) });
    expect(x.shape).toEqual(shape);
    expect(x.squeeze().flatten().tolist()).toEqual([0, 3, 1, 4, 2, 5]);
  });

  test.each<[string, () => Tensor]>([
    ['129 dimensions', () => torch.ones(ones(128)).unsqueeze(0)],
    ['2^60 elements', () => torch.ones([1]).expand([2 ** 30, 2 ** 30])],
    ['huge sizes beside a 0', () => torch.empty([2 ** 30, 2 ** 30, 0])],
    ['a huge stride', () => torch.ones([1]).asStrided([1], [(2n ** 60n) as never])],
  ])('refuses a tensor with %s, and the older file stays', async (_, make) => {
    writeFileSync(scratch('x'), 'older');
    await expect(copy({ x: make() })).rejects.toThrow(new RegExp(`^${call}: .*x.* past the limit`));
    expect(readFileSync(scratch('x'), 'utf8')).toBe('older');
  });
});

test.each<[string, () => unknown]>([
  ['a tensor', () => torch.ones([1])],
  ['a set of tensors', () => new Set([torch.ones([1])])],
])('%s loads from as deep as it can be saved', async (_, make) => {
  const loaded = (await throughArchive(nested(256, make()))) as unknown[];
  expect(loaded.flat(256)).toEqual([expect.any((make() as object).constructor)]);
  await expect(torch.save(nested(257, make()), scratch('x'))).rejects.toThrow('limit of 256 levels');
});

test("a safetensors header whose length spells a zip's signature loads", async () => {
  const length = Buffer.from('PK\x03\x04').readUInt32LE();
  const note = 'x'.repeat(length - '{"__metadata__":{"note":""}}'.length);
  await torch.saveSafetensors({}, scratch('x'), { metadata: { note } });
  expect(readFileSync(scratch('x')).readUInt32LE()).toBe(length);
  expect((await torch.loadSafetensorsMetadata(scratch('x'))).note).toHaveLength(note.length);
});

test("serialize holds an error's cause and a typed array to what can be read", async () => {
  const failure = (depth: number) => new Error('deep', { cause: nested(depth, 1) });
  expect((await throughBytes(failure(256))).cause).toEqual(nested(256, 1));
  await expect(serialize(failure(2500))).rejects.toThrow('limit of 256 levels');
  // Its pages are never touched, so it takes no memory.
  await expect(serialize(new Float64Array(2 ** 29))).rejects.toThrow('Make it a tensor');
});
