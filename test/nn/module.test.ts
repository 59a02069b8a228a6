import { inspect } from 'node:util';
import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';

const names = (entries: [string, unknown][]) => entries.map(([name]) => name);

class Net extends nn.Module {
  tokenTable = new nn.Embedding(5, 2);
  h = [new nn.Linear(2, 2), new nn.Linear(2, 2)];
  head = new nn.Linear(2, 5, { bias: false });
  steps = this.registerBuffer('steps', torch.zeros([], { dtype: 'int64' }));
  declare mean: Tensor;

  constructor() {
    super();
    this.head.weight = this.tokenTable.weight;
    this.registerBuffer('mean', torch.zeros([2]), { persistent: false });
  }

  forward(tokens: Tensor): Tensor {
    return this.head.forward(this.h.reduce((x, layer) => layer.forward(x), this.tokenTable.forward(tokens)));
  }
}

describe('finding members', () => {
  test('fields and arrays register under their own names, and a tied weight counts once', () => {
    const net = new Net();
    expect(names(net.namedParameters())).toEqual([
      'tokenTable.weight',
      'h.0.weight',
      'h.0.bias',
      'h.1.weight',
      'h.1.bias',
    ]);
    expect(names(net.namedParameters({ prefix: 'net', removeDuplicate: false }))).toContain(
      'net.head.weight',
    );
    expect(names(net.namedChildren())).toEqual(['tokenTable', 'h.0', 'h.1', 'head']);
    expect(net.parameters({ recurse: false })).toEqual([]);
  });

  test('changes to fields and arrays show at once', () => {
    const net = new Net();
    net.h.push(new nn.Linear(2, 2));
    net.h[0].bias = null;
    expect(net.parameters()).toHaveLength(6);
  });

  test('nested arrays register, while plain tensors, objects and arrays of data do not', () => {
    const module = Object.assign(new nn.Module(), {
      grid: [[new nn.PReLU()], [null, new nn.PReLU()]],
      hparams: { backbone: new nn.Linear(1, 1) },
      scratch: torch.ones([1]),
      vocabulary: new Array<string>(100_000).fill('word'),
    });
    expect(Object.keys(module.stateDict())).toEqual(['grid.0.0.weight', 'grid.1.1.weight']);
  });

  test("a subclass's own fields are not renamed along with a built-in's", () => {
    class Adapted extends nn.BatchNorm1d {
      loraA = new nn.Parameter(torch.ones([1]));
    }
    const keys = Object.keys(new Adapted(2).stateDict());
    expect(keys).toEqual(['weight', 'bias', 'loraA', 'running_mean', 'running_var', 'num_batches_tracked']);
  });

  test('a field that points back at a parent is not followed', () => {
    const [plain, net] = [new Net(), new Net()];
    Object.assign(net.h[0], { owner: net, self: net.h[0] });
    const visited: nn.Module[] = [];
    net
      .apply((module) => visited.push(module))
      .eval()
      .double();
    expect(visited).toHaveLength(5);
    expect(Object.keys(net.stateDict())).toEqual(Object.keys(plain.stateDict()));
    expect(inspect(net)).toBe(String(plain));
    expect(nn.deepCopy(net).modules()).toHaveLength(5);
  });

  test('members are looked up and replaced by their dotted names', () => {
    const net = new Net();
    expect(net.getSubmodule('h.1')).toBe(net.h[1]);
    expect(net.getParameter('head.weight')).toBe(net.head.weight);
    expect(net.getBuffer('mean')).toBe(net.mean);
    net.setSubmodule('h.1', new nn.Identity());
    expect(net.h[1]).toBeInstanceOf(nn.Identity);
    expect(() => net.getSubmodule('haed')).toThrow("The nearest is 'head'");
  });

  test.each(['a.b', '', 'forward', 'training', '__proto__'])('the name %j is refused', (name) => {
    expect(() => new Net().registerBuffer(name, null)).toThrow(/^registerBuffer: /);
  });

  test('parameters and buffers outlive a scope, also a buffer that was assigned anew', () => {
    const net = torch.scope(() => new Net());
    torch.scope(() => void (net.mean = net.mean.add(1)));
    expect(net.mean.tolist()).toEqual([1, 1]);
    expect(net.forward(torch.tensor([1n])).shape).toEqual([1, 5]);
  });

  test('a module without a forward says so', () => {
    expect(() => new nn.ModuleList().forward()).toThrow('ModuleList has no forward method');
  });
});

describe('modes and gradients', () => {
  test("train reaches every module through its own class's override", () => {
    class Frozen extends nn.BatchNorm1d {
      override train(): this {
        return super.train(false);
      }
    }
    const net = new nn.Sequential(new nn.Dropout(), new Frozen(2));
    expect(
      net
        .eval()
        .modules()
        .map(({ training }) => training),
    ).toEqual([false, false, false]);
    expect(
      net
        .train()
        .modules()
        .map(({ training }) => training),
    ).toEqual([true, true, false]);
  });

  test('gradients are zeroed, dropped and switched off', () => {
    const layer = new nn.Linear(2, 1);
    layer.forward(torch.ones([2])).backward();
    layer.zeroGrad({ setToNone: false });
    expect(layer.weight.grad?.tolist()).toEqual([[0, 0]]);
    layer.zeroGrad();
    expect(layer.weight.grad).toBeNull();
    expect(layer.requiresGrad_(false).forward(torch.ones([2])).requiresGrad).toBe(false);
  });
});

describe('conversion', () => {
  test('a cast keeps parameter objects and ties, converts gradients, and leaves integers', () => {
    const net = new Net();
    const before = net.parameters();
    net
      .forward(torch.tensor([1n]))
      .sum()
      .backward();
    torch.scope(() => void net.to('float64'));
    expect(net.parameters().every((parameter, i) => parameter === before[i])).toBe(true);
    expect(net.head.weight).toBe(net.tokenTable.weight);
    expect([net.head.weight, net.head.weight.grad!, net.mean, net.steps].map(({ dtype }) => dtype)).toEqual([
      'float64',
      'float64',
      'float64',
      'int64',
    ]);
    net
      .forward(torch.tensor([1n]))
      .sum()
      .backward();
    expect(net.head.weight.isLeaf).toBe(true);
  });

  test('every form of the target is understood', () => {
    const layer = new nn.Conv2d(2, 2, 2);
    expect(layer.half().weight.dtype).toBe('float16');
    expect(layer.bfloat16().weight.dtype).toBe('bfloat16');
    expect(layer.to(torch.ones([1])).weight.dtype).toBe('float32');
    expect(layer.to('cpu', 'float64').cpu().weight.dtype).toBe('float64');
    expect(layer.float().to({ memoryFormat: 'channels_last' }).weight.stride()).toEqual([8, 1, 4, 2]);
    expect(() => layer.to('int32')).toThrow('must be floating or complex');
  });

  test('double leaves complex buffers alone', () => {
    const module = new nn.Module();
    module.registerBuffer('phase', torch.zeros([1], { dtype: 'complex64' }));
    expect(module.double().getBuffer('phase').dtype).toBe('complex64');
  });

  test('a module goes on and off the meta device with its ties', () => {
    const net = new Net().to('meta');
    expect(net.head.weight.device).toBe('meta');
    expect(() => net.loadStateDict(new Net().stateDict())).toThrow('{ assign: true }');
    net.toEmpty({ device: 'cpu' });
    expect(net.head.weight.device).toBe('cpu');
    expect(net.head.weight).toBe(net.tokenTable.weight);
  });
});

describe('state dicts', () => {
  test('hold detached tensors under every name, without the buffers that are not persistent', () => {
    const state = new Net().stateDict();
    expect(Object.keys(state)).toEqual([
      'steps',
      'tokenTable.weight',
      'h.0.weight',
      'h.0.bias',
      'h.1.weight',
      'h.1.bias',
      'head.weight',
    ]);
    expect(state['head.weight'].requiresGrad).toBe(false);
  });

  test('load by copying into the same parameters', () => {
    const [source, target] = [new Net().double(), new Net()];
    const { weight } = target.head;
    expect(target.loadStateDict(source.stateDict())).toEqual({ missingKeys: [], unexpectedKeys: [] });
    expect(target.head.weight).toBe(weight);
    assertClose(target.stateDict(), source.float().stateDict());
  });

  test('with assign, give the module their dtype and keep its ties', () => {
    const target = new Net().to('meta');
    target.loadStateDict(new Net().double().stateDict(), { assign: true });
    expect(target.head.weight).toBe(target.tokenTable.weight);
    expect([target.head.weight.dtype, target.head.weight.device, target.head.weight.requiresGrad]).toEqual([
      'float64',
      'cpu',
      true,
    ]);
  });

  test('that do not fit name every problem and change nothing', () => {
    const target = new Net();
    const before = nn.deepCopy(target).stateDict();
    const { steps, ...rest } = new Net().stateDict();
    const state = { ...rest, extra: steps, 'h.1.bias': torch.ones([3]) };
    expect(() => target.loadStateDict(state)).toThrow(
      /Missing keys: steps.*Unexpected keys: extra.*h\.1\.bias: received \[3\], the module has \[2\]/s,
    );
    expect(() => target.loadStateDict(state, false)).toThrow('Size mismatch');
    assertClose(target.stateDict(), before);
    expect(target.loadStateDict({ extra: steps, ...rest }, { strict: false })).toEqual({
      missingKeys: ['steps'],
      unexpectedKeys: ['extra'],
    });
  });

  test('are renamed by a table of keys and leading parts, or by a function', () => {
    const source = new Net();
    const entries = Object.entries(source.stateDict({ prefix: 'model.' }));
    const foreign = Object.fromEntries(
      entries.map(([key, value]) => [key.replace('tokenTable', 'token_table'), value]),
    );
    const keyMap = { model: '', 'model.token_table': 'tokenTable', junk: null };
    const [byTable, byFunction] = [new Net(), new Net()];
    byTable.loadStateDict({ ...foreign, junk: torch.ones([1]) }, { keyMap });
    byFunction.loadStateDict(foreign, { keyMap: (key) => key.slice(6).replace('_t', 'T') });
    assertClose([byTable.stateDict(), byFunction.stateDict()], [source.stateDict(), source.stateDict()]);
    expect(() => byTable.loadStateDict(foreign, { keyMap: { model: '' } })).toThrow('snake_case');
    expect(() => byTable.loadStateDict(foreign, { keyMap: () => 'one' })).toThrow('two tensors');
  });

  test("may lack batch norm's counter", () => {
    const norm = new nn.BatchNorm1d(2);
    const { num_batches_tracked, ...state } = norm.stateDict();
    expect(norm.loadStateDict(state).missingKeys).toEqual([]);
  });

  test('carry extra state', () => {
    class Counter extends nn.Module {
      count = 0;
      override getExtraState() {
        return torch.tensor(this.count);
      }
      override setExtraState(state: Tensor) {
        this.count = Number(state.item());
      }
    }
    const target = new Counter();
    target.loadStateDict(Object.assign(new Counter(), { count: 3 }).stateDict());
    expect(target.count).toBe(3);
  });
});

test('a deep copy has equal values and its own ties, and shares no memory', () => {
  const net = new Net();
  const copy = nn.deepCopy(net);
  assertClose(copy.stateDict(), net.stateDict());
  expect(copy).toBeInstanceOf(Net);
  expect(copy.head.weight).toBe(copy.tokenTable.weight);
  nn.init.zeros_(copy.head.weight);
  copy.steps.add_(1);
  expect([net.head.weight.any().item(), net.steps.item()]).toEqual([true, 0]);
});

test('a buffer that is declared as a class field outlives the scope that replaces it', () => {
  class Counter extends nn.Module {
    count = this.registerBuffer('count', torch.zeros([]));
    total = this.registerBuffer('total', torch.zeros([]));
  }
  const counter = new Counter();
  for (let i = 0; i < 3; i++) {
    torch.scope(() => {
      counter.count = counter.count.add(1);
      counter.total = counter.total.add(counter.count);
    });
  }
  expect(Object.values(counter.stateDict()).map((buffer) => buffer.item())).toEqual([3, 6]);
});

test('deepCopy gives a plain leaf that requires a gradient one of its own, and drops any history', () => {
  const leaf = torch.ones([1], { requiresGrad: true });
  const copy = nn.deepCopy(Object.assign(new nn.Module(), { leaf, result: leaf.mul(2) }));
  copy.leaf.mul(3).backward();
  expect([copy.leaf.grad?.item(), leaf.grad, copy.result.requiresGrad]).toEqual([3, null, false]);
});
