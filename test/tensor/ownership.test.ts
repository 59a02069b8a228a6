import { nn, torch, type Tensor } from 'fulmen';
import { FieldScanner, Scope } from '#lib/tensor/index';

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

  test('frees a gradient once it has been replaced, unless it was kept', () => {
    const weight = new nn.Parameter(one());
    const step = (keep: boolean) =>
      torch.scope(() => {
        weight.grad = null;
        weight.sum().backward();
        gradients.push(keep ? weight.grad!.keep() : weight.grad!);
      });
    const gradients: Tensor[] = [];
    [false, true, false].forEach(step);
    expect(gradients.map((gradient) => gradient.isDisposed)).toEqual([true, false, false]);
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

describe('the field scanner', () => {
  /** Runs `step` in a scope, scans `owner`, and says whether the tensor that the step stored survived. */
  function stepper(owner: object) {
    const scanner = new FieldScanner();
    return (store: (tensor: Tensor) => unknown) => {
      const scope = new Scope();
      const tensor = scope.run(one);
      store(tensor);
      scope.keepReachable(scanner, [owner]);
      scope.close();
      return !tensor.isDisposed;
    };
  }

  test('keeps what is stored in fields and small containers, and nothing else', () => {
    const owner = { hidden: [] as Tensor[], cache: new Map<string, object>() };
    const step = stepper(owner);
    expect(step((t) => (owner.hidden = [t]))).toBe(true);
    expect(step((t) => owner.cache.set('k', { nested: [t] }))).toBe(true);
    expect(step(() => undefined)).toBe(false);
  });

  test('follows long containers that grow, slide or are refilled', () => {
    const owner = { grows: [] as object[], slides: [] as Tensor[], set: new Set<Tensor>() };
    const step = stepper(owner);
    for (let i = 0; i < 600; i++) {
      expect(step((t) => owner.grows.push({ t }))).toBe(true);
      expect(step((t) => owner.slides.push(t) > 300 && owner.slides.shift())).toBe(true);
      expect(step((t) => owner.set.add(t))).toBe(true);
    }
    expect(step((t) => owner.grows.splice(0, 600, { t }, ...Array.from({ length: 700 }, () => ({}))))).toBe(
      true,
    );
  });

  test('follows a map that is emptied and grows to the same size again', () => {
    const owner = { byId: new Map<number, Tensor>() };
    const step = stepper(owner);
    for (let epoch = 0; epoch < 2; epoch++) {
      owner.byId.clear();
      for (let id = 0; id < 257; id++) expect(step((t) => owner.byId.set(id, t))).toBe(true);
    }
  });

  test('reads only the end of a long array', () => {
    let reads = 0;
    const counted = () => ({
      get field() {
        return ++reads;
      },
    });
    const owner = { outputs: Array.from({ length: 5000 }, counted) };
    const step = stepper(owner);
    step(() => undefined);
    reads = 0;
    step(() => owner.outputs.push(counted()));
    expect(reads).toBe(2);
  });
});
