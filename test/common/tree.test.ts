import { flatten, map, MAX_DEPTH, unflatten } from '#lib/common/tree';

const tree = { list: [1, 2], table: new Map([['key', { deep: 3 }]]), set: new Set([4]) };

test('map replaces the leaves of arrays, plain objects and Maps', () => {
  expect(map(tree, (leaf) => (typeof leaf === 'number' ? -leaf : leaf))).toEqual({
    list: [-1, -2],
    table: new Map([['key', { deep: -3 }]]),
    set: new Set([4]),
  });
});

test('map tells each leaf its path', () => {
  expect(flatten(map(tree, (_, path) => path.join('.'))).leaves).toEqual([
    'list.0',
    'list.1',
    'table.key.deep',
    'set',
  ]);
});

test('map passes a container whole where it is called a leaf', () => {
  expect(map({ a: [1, 2] }, String, Array.isArray)).toEqual({ a: '1,2' });
});

test('map keeps a key named __proto__ as data', () => {
  const copy = map(JSON.parse('{"__proto__": {"a": 1}}'), (leaf) => leaf);
  expect(Object.keys(copy as object)).toEqual(['__proto__']);
});

test('a value that holds itself is refused', () => {
  const ring: unknown[] = [];
  ring.push(ring);
  expect(() => map(ring, (leaf) => leaf)).toThrow(`nested more than ${MAX_DEPTH} deep`);
});

test('unflatten undoes flatten', () => {
  const { structure, leaves } = flatten(tree);
  expect(unflatten(structure, leaves)).toEqual(tree);
});
