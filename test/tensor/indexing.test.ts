import fc from 'fast-check';
import { torch } from 'fulmen';

const size = 6;
const bound = fc.option(fc.integer({ min: -9, max: 9 }), { nil: undefined });
const slices = fc.record({ start: bound, stop: bound, step: fc.integer({ min: 1, max: 4 }) });
const positions = fc.array(fc.integer({ min: -size, max: size - 1 }), { maxLength: 8 });
const rows = Array.from({ length: size }, (_, i) => Array.from({ length: size }, (_, j) => i * size + j));
const settings = { seed: 3, numRuns: 200 };

type Slice = { start?: number; stop?: number; step: number };
const text = ({ start, stop, step }: Slice) => `${start ?? ''}:${stop ?? ''}:${step}` as const;
const cut = <T>(items: T[], { start, stop, step }: Slice) =>
  items.slice(start, stop).filter((_, i) => i % step === 0);

test('slices and lists select what they select from arrays', () => {
  fc.assert(
    fc.property(positions, slices, (list, slice) => {
      expect(torch.tensor(rows).get(list, text(slice)).tolist()).toEqual(
        list.map((i) => cut(rows.at(i)!, slice)),
      );
    }),
    settings,
  );
});

test('set changes exactly what get selects', () => {
  fc.assert(
    fc.property(slices, positions, (slice, list) => {
      const selected = cut(rows, slice).flatMap((row) => list.map((j) => row.at(j)));
      const expected = rows.map((row) => row.map((value) => (selected.includes(value) ? -1 : value)));
      expect(
        torch
          .tensor(rows)
          .set([text(slice), list], -1)
          .tolist(),
      ).toEqual(expected);
    }),
    settings,
  );
});

test('a basic index is a view, and a tensor iterates over its rows', () => {
  const x = torch.zeros([2, 2]);
  x.get(1).fill_(7);
  expect([...x].map((row) => row.tolist())).toEqual([
    [0, 0],
    [7, 7],
  ]);
});

test('what is not an index is refused', () => {
  const x = torch.zeros([2]);
  for (const index of [0.5, 'a', '1:2:3:4', undefined, {}])
    expect(() => x.get(index as never)).toThrow(/not an index/);
  expect(() => x.get([0.5])).toThrow(/must be integers/);
  expect(() => x.get('::-1')).toThrow(/step must be greater than zero/);
  expect(() => x.get(0, 0)).toThrow(/too many indices/);
});
