import { nn, torch, type Tensor } from 'fulmen';
import { findInFields } from '#lib/nn/members';

describe('a buffer in a field of another name', () => {
  class Schedule extends nn.Module {
    alphasCumprod = this.registerBuffer('alphas_cumprod', torch.ones([2]));
    mask = this.registerBuffer('bias', torch.ones([1]));
  }

  test.each<[string, (module: Schedule) => unknown]>([
    ['a cast', (module) => module.double()],
    ['a move', (module) => module.to('meta')],
    ['a load that assigns', (module) => module.loadStateDict(new Schedule().stateDict(), { assign: true })],
  ])('follows %s', (_, change) => {
    const module = new Schedule();
    const before = module.mask;
    change(module);
    expect(module.mask).not.toBe(before);
    expect(module.mask).toBe(module.getBuffer('bias'));
    expect(module.alphasCumprod).toBe(module.getBuffer('alphas_cumprod'));
  });

  test.each<[string, () => Schedule]>([
    ['a new module', () => new Schedule()],
    ['a copy', () => nn.deepCopy(new Schedule())],
  ])('is replaced through its camelCase field, in %s', (_, make) => {
    const module = make();
    module.alphasCumprod = module.alphasCumprod.add(1);
    torch.scope(() => void (module.alphasCumprod = module.alphasCumprod.add(1)));
    expect(module.stateDict().alphas_cumprod.tolist()).toEqual([3, 3]);
  });

  test('is replaced by registering it again', () => {
    const module = new Schedule();
    module.registerBuffer('alphas_cumprod', torch.zeros([1]));
    expect(module.alphasCumprod.tolist()).toEqual([0]);
  });

  test('leaves alone a field of that name which is no tensor', () => {
    const module = new nn.Module();
    module.registerBuffer('max_len', torch.ones([]));
    Object.assign(module, { maxLen: 512 });
    expect([module.stateDict().max_len.item(), Reflect.get(module, 'maxLen')]).toEqual([1, 512]);
  });
});

describe('the search of fields', () => {
  const isTensor = (value: object): value is Tensor => value instanceof torch.Tensor;
  const keysIn = (fields: object) =>
    findInFields(Object.assign(new nn.Module(), fields), isTensor).map(({ key }) => key);

  test('names what it finds in arrays, objects and Maps', () => {
    const tensor = torch.ones([]);
    expect(keysIn({ a: [[tensor]], b: { c: new Map([['d', [0, tensor]]]) } })).toEqual(['a.0.0', 'b.c.d.1']);
  });

  test('ends on containers that hold each other', () => {
    const nodes = Array.from({ length: 30 }, () => ({ peers: [] as object[] }));
    for (const node of nodes) node.peers.push(...nodes);
    expect(keysIn({ nodes, last: torch.ones([]) })).toEqual(['last']);
  });
});
