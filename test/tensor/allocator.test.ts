import fc from 'fast-check';
import { OutOfMemoryError, torch, type Tensor } from 'fulmen';

test('tensors that come and go in reused blocks never share memory', () => {
  const sizes = fc.oneof(fc.integer({ min: 0, max: 40_000 }), fc.constantFrom(16_364, 16_384, 2 ** 20 + 1));
  const moves = fc.array(fc.record({ slot: fc.nat(5), size: sizes, empties: fc.nat(9) }), { minLength: 20 });
  const property = fc.property(moves, (sequence) => {
    const held = new Map<number, [Tensor, number]>();
    for (const [mark, { slot, size, empties }] of sequence.entries()) {
      held.get(slot)?.[0].dispose();
      if (empties === 0) torch.emptyHostCache();
      held.set(slot, [torch.full([size], mark), mark]);
    }
    for (const [tensor, mark] of held.values()) {
      expect(torch.scope(() => tensor.eq(mark).all().item<boolean>())).toBe(true);
      tensor.dispose();
    }
  });
  fc.assert(property, { seed: 1, numRuns: 20 });
});

test.each([2 ** 48, 2 ** 53 - 1])('a request for %d bytes is refused, and work goes on', (bytes) => {
  expect(() => torch.empty([bytes], { dtype: 'uint8' })).toThrow(OutOfMemoryError);
  expect(
    torch
      .ones([2 ** 18])
      .sum()
      .item(),
  ).toBe(2 ** 18);
});
