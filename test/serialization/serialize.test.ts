import { createServer } from 'node:net';
import fc from 'fast-check';
import { deserialize, MisconfigurationError, nn, serialize, torch } from 'fulmen';
import { Corpus, Counter, double, Heir, Secret, Squares } from './travellers';

const copy = async <T>(value: T): Promise<T> => deserialize<T>(await serialize(value));

describe('data', () => {
  test('of any built-in type arrives equal', async () => {
    const anything = fc.anything({
      withBigInt: true,
      withMap: true,
      withSet: true,
      withTypedArray: true,
      withDate: true,
    });
    const property = fc.asyncProperty(anything, async (value) => expect(await copy(value)).toEqual(value));
    await fc.assert(property, { seed: 1, numRuns: 100 });
    const others = [Buffer.from('a'), /a/g, new URL('file:///a'), torch.float(2)];
    expect(await copy(others)).toEqual(others);
  });

  test('keeps its cycles, its shared objects and its shared storage', async () => {
    const weight = new nn.Parameter(torch.arange(4).float());
    const graph = {
      weight,
      state: new Map([[weight, { tail: weight.detach().get('2:') }]]),
      self: [] as unknown[],
    };
    graph.self.push(graph);
    const copied = await copy(graph);
    expect(copied.self[0]).toBe(copied);
    expect([copied.weight instanceof nn.Parameter, copied.weight.requiresGrad]).toEqual([true, true]);
    copied.state.get(copied.weight)?.tail.zero_();
    expect([copied.weight.tolist(), weight.tolist()]).toEqual([
      [0, 1, 0, 0],
      [0, 1, 2, 3],
    ]);
  });

  test('a generator goes on from where it was', async () => {
    const generator = new torch.Generator().manualSeed(3);
    torch.rand([2], { generator });
    const copied = await copy(generator);
    expect(torch.rand([2], { generator: copied }).tolist()).toEqual(torch.rand([2], { generator }).tolist());
  });

  test('follows mapLocation', async () => {
    const bytes = await serialize([torch.ones([1])]);
    expect(await deserialize(bytes, { mapLocation: 'meta' })).toMatchObject([{ device: 'meta' }]);
  });
});

describe("a user's object", () => {
  test('whose fields all travel needs no constructor', async () => {
    const squares = Object.assign(new Squares(4), { extra: [double, Counter] });
    const before = Squares.constructed;
    const copied = await copy(squares);
    expect(copied).toBeInstanceOf(Squares);
    expect([copied.get(3).item(), copied.extra, Squares.constructed]).toEqual([9, [double, Counter], before]);
  });

  test('gets from its constructor what cannot be sent, and the closures see the state that arrives', async () => {
    const corpus = new Corpus(100);
    corpus.vocabulary.words.set('bolt', 7);
    const copied = await copy(corpus);
    expect(copied.lookUp('bolt')).toBe(107);
    copied.vocabulary.words.set('bolt', 8);
    expect([copied.lookUp('bolt'), corpus.lookUp('bolt')]).toEqual([108, 107]);
  });

  test('passes its #private state through stateDict', async () => {
    const counter = new Counter(5);
    counter.next();
    expect((await copy(counter)).next()).toBe(10);
  });
});

describe('what cannot travel is refused by its path', () => {
  class Local {
    static source = __filename;
  }
  class Lost {
    static source = 'lost.ts';
  }
  const nested = (depth: number): unknown => (depth === 0 ? null : { in: nested(depth - 1) });

  test.each<[() => unknown, RegExp]>([
    [
      () => ({ loaders: [{ collate() {} }] }),
      /value\.loaders\[0\]\.collate cannot travel: it is function collate/,
    ],
    [() => ({ data: new Heir(1) }), /value\.data .* Heir.* its own `static source/],
    [() => new Local(), /Local is not exported/],
    [() => new Lost(), /'lost.ts', is not a file/],
    [() => new Secret(3), /#private.* arguments of new Secret\(\) are unknown/],
    [() => Object.assign(new Corpus(1), { lookUp: () => 0 }), /value\.lookUp cannot travel/],
    [
      () => Object.assign(new Squares(1), { extra: createServer() }),
      /value\.extra .* Server, which belongs to this thread/,
    ],
    [() => [Promise.resolve()], /value\[0\] .* Promise/],
    [() => nested(300), /limit of 256 levels/],
  ])('%#', async (make, message) => {
    const sending = serialize(make());
    await expect(sending).rejects.toThrow(MisconfigurationError);
    await expect(sending).rejects.toThrow(message);
  });

  test('in the words of the caller', async () => {
    await expect(serialize({ f() {} }, { call: 'fit', name: 'model' })).rejects.toThrow(
      'fit: model.f cannot',
    );
  });
});

test('bytes that are cut short, or not from serialize, are refused', async () => {
  const bytes = await serialize({ x: torch.ones([4]) });
  for (const length of [10, 20, bytes.length - 1]) {
    await expect(deserialize(bytes.subarray(0, length))).rejects.toThrow('truncated or corrupt');
  }
  await expect(deserialize(serialize(1) as never)).rejects.toThrow('received an instance of Promise');
});
