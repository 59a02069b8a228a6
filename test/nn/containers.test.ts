import { F, nn, torch, type Tensor } from 'fulmen';
import { settledCount } from '../support/tensors';

const kinds = (modules: Iterable<nn.Module>) => [...modules].map((module) => module.constructor.name);

describe('Sequential', () => {
  test('runs a repeated module each time that it appears', () => {
    const pad = new nn.ZeroPad1d([1, 0]);
    expect(new nn.Sequential(pad, pad).forward(torch.ones([1])).tolist()).toEqual([0, 0, 1]);
  });

  test('keeps names, and the order of what is added after them', () => {
    const net = new nn.Sequential({ fcOne: new nn.Linear(1, 1, false), act: new nn.ReLU() });
    net.append(new nn.PReLU()).addModule('last', new nn.Tanh());
    expect(kinds(net)).toEqual(['Linear', 'ReLU', 'PReLU', 'Tanh']);
    expect(Object.keys(net.stateDict())).toEqual(['fcOne.weight', '2.weight']);
    expect(
      net
        .slice(1, -1)
        .namedChildren()
        .map(([name]) => name),
    ).toEqual(['act', '2']);
  });

  test('is indexed, assigned to and edited like a list', () => {
    const net = new nn.Sequential(new nn.ReLU(), new nn.Tanh());
    net[0] = new nn.Sigmoid();
    net.insert(1, new nn.PReLU()).set(-1, new nn.GELU());
    expect(kinds([net[0], net.at(-1), net.pop(0)])).toEqual(['Sigmoid', 'GELU', 'Sigmoid']);
    expect([net.length, Object.keys(net.stateDict())]).toEqual([2, ['0.weight']]);
    expect(() => net.at(2)).toThrow('index 2 is out of range for 2 items');
  });

  test('refuses what is not a module', () => {
    expect(() => new nn.Sequential([new nn.ReLU()] as never)).toThrow('Spread an array');
    expect(() => new nn.Sequential(F.relu as never)).toThrow('expected an nn.Module');
  });
});

test('a ModuleList keeps the type of its items', () => {
  const list = new nn.ModuleList([new nn.Linear(1, 2)]).extend([new nn.Linear(2, 3)]);
  expect([...list].map((layer) => layer.outFeatures)).toEqual([2, 3]);
  expect(list.slice(1)[0].inFeatures).toBe(2);
});

test('a ModuleDict is edited by key, and refuses keys that would hide a method', () => {
  const dict = new nn.ModuleDict<nn.Layer>({ b: new nn.ReLU() }).update([['1', new nn.Tanh()]]);
  expect([...dict]).toEqual(['b', '1']);
  expect(kinds([dict.pop('b'), ...dict.values()])).toEqual(['ReLU', 'Tanh']);
  expect([dict.has('b'), dict.has('training')]).toEqual([false, false]);
  expect(() => dict.get('b')).toThrow("no key 'b' among ['1']");
  expect(() => dict.set('train', new nn.ReLU())).toThrow("already uses the name 'train'");
});

test('a ModuleDict knows the class of each module that it started with', () => {
  const dict = new nn.ModuleDict({
    wte: new nn.Embedding(3, 2),
    drop: new nn.Dropout(0),
    h: new nn.ModuleList([new nn.ReLU()]),
  });
  const embedded = dict.get('drop').forward(dict.get('wte').forward(torch.tensor([1n])));
  expect(dict.get('h')[0].forward(embedded).shape).toEqual([1, dict.get('wte').embeddingDim]);
  expect(dict).toHaveProperty('drop.p', 0);
});

test('parameter containers turn tensors into parameters', () => {
  const list = new nn.ParameterList([torch.ones([1])]).append(torch.ones([2]));
  const dict = new nn.ParameterDict({ list: list[1], other: torch.ones([3]) });
  expect(dict.get('list')).toBe(list[1]);
  expect([...list, ...dict.values()].every((parameter) => parameter.requiresGrad)).toBe(true);
  expect(Object.keys(dict.stateDict())).toEqual(['list', 'other']);
});

describe('intermediates', () => {
  class Spy extends nn.Module {
    seen: Tensor[] = [];
    forward(x: Tensor): Tensor {
      this.seen = [x, x.add(1)];
      return this.seen[1];
    }
  }

  const usable = (tensors: Tensor[]) => tensors.length > 0 && tensors.every((tensor) => !tensor.isDisposed);

  /** How many tensors `fn` leaves behind. */
  function leftBy(fn: () => unknown): number {
    return torch.scope(() => {
      const before = settledCount();
      fn();
      return torch.liveTensors() - before;
    });
  }

  test('between built-in layers are freed, while the input and the gradients are untouched', () => {
    const net = new nn.Sequential(
      new nn.Identity(),
      new nn.Linear(2, 2),
      new nn.ReLU(true),
      new nn.Tanh(),
      new nn.Identity(),
    );
    const x = torch.ones([2], { requiresGrad: true });
    expect(leftBy(() => net.forward(x).backward(x))).toBeLessThanOrEqual(1);
    expect(x.grad?.shape).toEqual([2]);
  });

  test("that a user's module saw stay usable, however deep it sits", () => {
    const spy = new Spy();
    const inner = new nn.Sequential(new nn.Identity(), spy, new nn.Identity());
    new nn.Sequential(new nn.Tanh(), inner, new nn.ReLU(true), new nn.Tanh()).forward(torch.ones([2]));
    expect(usable(spy.seen)).toBe(true);
  });

  test('that a hook or an activation function saw stay usable', () => {
    const seen: Tensor[] = [];
    const activation = (x: Tensor) => (seen.push(x), x);
    const block = new nn.TransformerEncoderLayer(2, 1, 2);
    block.norm1.registerForwardHook((_, [x], y) => void seen.push(x, y));
    new nn.TransformerEncoder(block, 2).forward(torch.ones([1, 2]));
    new nn.TransformerEncoderLayer(2, 1, 2, { activation }).forward(torch.ones([1, 2]));
    expect([seen.length, usable(seen)]).toEqual([5, true]);
  });

  test('between scoped modules are freed one after another, unless they are kept', () => {
    const inputs: Tensor[] = [];
    const aliveOnEntry: number[] = [];
    class Block extends nn.Module {
      static override scoped = true;
      override forward(x: Tensor): Tensor {
        aliveOnEntry.push(inputs.filter((input) => !input.isDisposed).length);
        inputs.push(inputs.length === 2 ? x.keep() : x);
        return x.add(1);
      }
    }
    const net = new nn.Sequential(...Array.from({ length: 5 }, () => new Block()));
    expect(net.forward(torch.zeros([])).item()).toBe(5);
    expect(aliveOnEntry).toEqual([0, 1, 1, 2, 2]);
    expect(inputs.map(({ isDisposed }) => isDisposed)).toEqual([false, true, false, true, true]);
  });

  test('are freed when a layer throws', () => {
    const net = new nn.Sequential(new nn.Tanh(), new nn.Tanh(), new nn.Linear(3, 1));
    const x = torch.ones([2]);
    expect(leftBy(() => expect(() => net.forward(x)).toThrow(/shapes/))).toBe(0);
  });

  test("of a user's forward are freed only if its class opts in", () => {
    class Scoped extends Spy {
      static override scoped = true;
      override forward(x: Tensor): Tensor {
        return super.forward(x).neg();
      }
    }
    const [plain, scoped] = [new Spy(), new Scoped()];
    plain.forward(torch.ones([]));
    expect(scoped.forward(torch.ones([])).item()).toBe(-2);
    expect([usable(plain.seen), scoped.seen[1].isDisposed]).toEqual([true, true]);
  });
});

describe('a long list', () => {
  const relus = (length: number) => Array.from({ length }, () => new nn.ReLU());

  test('is indexed and appended to without reading all its items each time', () => {
    let reads = 0;
    class Counting extends nn.ModuleList<nn.Layer> {
      protected override _holds(value: unknown): value is nn.Layer {
        reads++;
        return super._holds(value);
      }
    }
    const list = new Counting(relus(1000));
    for (let i = 0; i < list.length; i++) list.set(i, list.at(i));
    for (const module of relus(1000)) list.append(module);
    expect([list.length, reads < 30_000]).toEqual([2000, true]);
  });

  test('follows assignments to its positions', () => {
    const list = new nn.ModuleList<nn.Layer>(relus(100));
    list[list.length] = new nn.Tanh();
    list[3] = new nn.GELU();
    expect([list.length, ...kinds([list.at(-1), list.at(3)])]).toEqual([101, 'Tanh', 'GELU']);
    Reflect.deleteProperty(list, 2);
    expect([...kinds([list.at(2)]), list.length]).toEqual(['GELU', 100]);
  });

  describe('that gains a named field after it was read', () => {
    const headed = () => {
      const list = new nn.Sequential(...relus(100));
      list.at(0);
      return Object.assign(list, { head: new nn.Tanh() });
    };

    test('finds the field by index', () => {
      expect(kinds([headed().at(-1), headed().at(100)])).toEqual(['Tanh', 'Tanh']);
    });

    test('pops the field', () => {
      expect(kinds([headed().pop()])).toEqual(['Tanh']);
    });

    test('indexes an appended item where iteration has it', () => {
      const list = headed();
      list.parameters();
      list.append(new nn.GELU());
      expect(kinds([list.at(100), list.at(101)])).toEqual(kinds([...list].slice(100)));
    });
  });

  test("counts a subclass's own fields", () => {
    class Headed extends nn.Sequential {
      head = new nn.Tanh();
    }
    expect(kinds([new Headed(...relus(100)).at(-1)])).toEqual(['Tanh']);
  });
});
