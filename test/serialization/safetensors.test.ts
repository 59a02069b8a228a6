import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { torch, type DType } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { useScratch } from '../support/scratch';

const scratch = useScratch();

test('tensors of any name, dtype and shape come back equal', async () => {
  const dtype = fc.constantFrom<DType>(
    'bool',
    'uint8',
    'int16',
    'int64',
    'float16',
    'bfloat16',
    'float32',
    'float64',
  );
  const tensor = fc.tuple(fc.array(fc.nat(3), { maxLength: 3 }), dtype).map(([shape, type]) => {
    return torch
      .arange(shape.reduce((a, b) => a * b, 1))
      .view(shape)
      .to(type);
  });
  const property = fc.asyncProperty(fc.dictionary(fc.string({ unit: 'binary' }), tensor), async (tensors) => {
    await torch.saveSafetensors(tensors, scratch('w'));
    assertClose(await torch.loadSafetensors(scratch('w')), tensors, { rtol: 0, atol: 0 });
  });
  await fc.assert(property, { seed: 1, numRuns: 30 });
});

test('views and tied weights are each written in full', async () => {
  const base = torch.arange(12).float().view(3, 4).requiresGrad_();
  const tensors = {
    base,
    tied: base,
    row: base.get(1),
    transposed: base.t(),
    repeated: base.get(0).expand([2, 4]),
  };
  await torch.saveSafetensors(tensors, scratch('w'));
  const loaded = await torch.loadSafetensors(scratch('w'));
  assertClose(loaded, tensors);
  expect(Object.values(loaded).every((tensor) => tensor.isContiguous() && !tensor.requiresGrad)).toBe(true);
});

test('metadata is kept, __proto__ is a name, and the data is aligned', async () => {
  await torch.saveSafetensors({ ['__proto__']: torch.ones([1]) }, scratch('w'), {
    metadata: { format: 'pt' },
  });
  expect(await torch.loadSafetensorsMetadata(scratch('w'))).toEqual({ format: 'pt' });
  expect(Object.keys(await torch.loadSafetensors(scratch('w')))).toEqual(['__proto__']);
  expect(readFileSync(scratch('w')).readUInt32LE() % 8).toBe(0);
});

test('what the format cannot hold is refused by name', async () => {
  const save = (tensors: object, options = {}): Promise<void> =>
    torch.saveSafetensors(tensors as never, scratch('w'), options);
  await expect(save({ step: 3 })).rejects.toThrow("'step' is 3, not a tensor");
  await expect(save({ z: torch.zeros([1], { dtype: 'complex128' }) })).rejects.toThrow("'z' is complex128");
  await expect(save({ __metadata__: torch.ones([1]) })).rejects.toThrow('reserves');
  await expect(save({}, { metadata: { epoch: 3 } })).rejects.toThrow('an object of strings');
  await expect(save([])).rejects.toThrow('expected an object of tensors');
});
