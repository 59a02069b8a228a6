import { nn, torch, type Tensor } from 'fulmen';

const one = () => torch.ones([2]);

describe('torch.scope', () => {
  test('frees what it made, and leaves what it was given', () => {
    const outer = one();
    let inner!: Tensor;
    torch.scope(() => void (inner = outer.mul(2)));
    expect([outer.isDisposed, inner.isDisposed]).toEqual([false, true]);
    expect(() => inner.sum()).toThrow(/freed.*keep\(\)/);
  });

  test('passes on what it returns, however nested', () => {
    class Box {
      self = this;
      constructor(readonly content: Tensor) {}
    }
    const { list, map, box } = torch.scope(() => ({
      list: [[one()]],
      map: new Map([['a', new Set([one()])]]),
      box: new Box(one()),
    }));
    expect([list[0][0], ...map.get('a')!, box.content].map((t) => t.sum().item())).toEqual([2, 2, 2]);
  });

  test('gives its result to the enclosing scope', () => {
    let result!: Tensor;
    torch.scope(() => {
      result = torch.scope(one);
      expect(result.isDisposed).toBe(false);
    });
    expect(result.isDisposed).toBe(true);
  });

  test('spares parameters, gradients and kept tensors', () => {
    const seen: Tensor[] = [];
    torch.scope(() => {
      const weight = new nn.Parameter(one());
      weight.mul(3).sum().backward();
      seen.push(weight, weight.grad!, one().keep());
    });
    expect(seen.map((t) => t.tolist())).toEqual([
      [1, 1],
      [3, 3],
      [1, 1],
    ]);
  });

  test('spares a gradient that has been replaced since', () => {
    const weight = new nn.Parameter(one());
    const step = () =>
      torch.scope(() => {
        weight.grad = null;
        weight.sum().backward();
        gradients.push(weight.grad!);
      });
    const gradients: Tensor[] = [];
    for (let i = 0; i < 3; i++) step();
    expect(gradients.map((gradient) => gradient.isDisposed)).toEqual([false, false, false]);
  });

  test('frees everything when its function throws', () => {
    let inner!: Tensor;
    const failing = () => {
      inner = one();
      throw new Error('mine');
    };
    expect(() => torch.scope(failing)).toThrow('mine');
    expect(inner.isDisposed).toBe(true);
  });

  test('keeps the graph of a tensor whose intermediates it freed', () => {
    const x = torch.tensor([1, 2], { requiresGrad: true });
    torch.scope(() => x.mul(x).mul(x).sum()).backward();
    expect(x.grad!.tolist()).toEqual([3, 12]);
  });
});

describe('a handle', () => {
  test('that was freed names its dtype and shape', () => {
    let scoped!: Tensor;
    torch.scope(() => void (scoped = torch.zeros([2, 3], { dtype: 'int64' })));
    const disposed = torch.zeros([]);
    disposed.dispose();
    expect(() => scoped.sum()).toThrow('int64[2, 3], has been freed');
    expect(() => disposed.sum()).toThrow('float32[], has been freed');
  });

  test('to a gradient is the same object while the program holds it', () => {
    const weight = new nn.Parameter(one());
    weight.sum().backward();
    const first = weight.grad;
    torch.liveTensors();
    expect(weight.grad).toBe(first);
  });

  test('can be disposed twice, and its views live on', () => {
    const base = torch.arange(4);
    const view = base.view(2, 2);
    base.dispose();
    base[Symbol.dispose]();
    expect(view.tolist()).toEqual([
      [0, 1],
      [2, 3],
    ]);
    expect(String(base)).toBe('tensor(<freed>)');
  });

  test('never names the tensor that took its slot', () => {
    const first = one();
    const stale = first.id;
    first.dispose();
    const second = torch.zeros([2]);
    first.id = stale;
    expect(() => first.sum()).toThrow(/freed/);
    first.dispose();
    expect(second.tolist()).toEqual([0, 0]);
  });

  test('is the same object after an in-place operator, and a new one after any other', () => {
    const x = one();
    const out = torch.empty([2]);
    expect(x.add_(1)).toBe(x);
    expect(torch.add(x, x, { out })).toBe(out);
    x.contiguous().dispose();
    expect(x.tolist()).toEqual([2, 2]);
  });
});
