import { AsyncLocalStorage } from 'node:async_hooks';
import { EventEmitter } from 'node:events';
import { DataLoader, LightningModule, nn, optim, torch, Trainer, type Tensor } from 'fulmen';

const quiet = {
  logger: false,
  enableCheckpointing: false,
  enableProgressBar: false,
  enableModelSummary: false,
};

/** Stores a tensor, and gives the function that fetches it again. */
type Place = (tensor: Tensor, module: nn.Module) => () => unknown;

const moduleVariable: Tensor[] = [];

class Vault {
  static readonly shared: Tensor[] = [];
  readonly #tensor: Tensor;
  constructor(tensor: Tensor) {
    this.#tensor = tensor;
  }
  open = (): Tensor => this.#tensor;
}

/** These take only a container, so that the function which they give cannot capture the tensor itself. */
const reader = (container: object, key: PropertyKey) => (): unknown => Reflect.get(container, key);
const getter = (map: { get(key: object): unknown }, key: object) => (): unknown => map.get(key);
const caller = (fn: () => unknown) => fn;
const next = (iterator: { next(): unknown }) => async () =>
  ((await iterator.next()) as { value: unknown }).value;
const deep = (root: unknown[]) => (): unknown => root.flat(Infinity as 1)[0];

function* paused(tensor: Tensor): Generator<Tensor | null> {
  yield null;
  yield tensor;
}

const places: Record<string, Place> = {
  'a public field': (tensor, module) => {
    const field = `stored${Object.keys(module).length}`;
    return reader(Object.assign(module, { [field]: tensor }), field);
  },
  'a symbol': (tensor, module) => {
    const key = Symbol();
    return reader(Object.assign(module, { [key]: tensor }), key);
  },
  'a property that is not enumerable': (value) =>
    reader(Object.defineProperty({}, 'value', { value }), 'value'),
  'a private field': (tensor) => new Vault(tensor).open,
  'a static field': (tensor) => reader(Vault.shared, Vault.shared.push(tensor) - 1),
  'a module variable': (tensor) => reader(moduleVariable, moduleVariable.push(tensor) - 1),
  'a closure': (tensor) => () => tensor,
  'a bound function': (tensor) => caller(((value: Tensor) => value).bind(null, tensor)),
  'a prototype': (tensor) => reader(Object.create({ tensor }) as object, 'tensor'),
  'a proxy': (tensor) => reader(new Proxy({ tensor }, {}), 'tensor'),
  'a frozen object': (tensor) => reader(Object.freeze({ tensor }), 'tensor'),
  "an error's cause": (cause) => reader(new Error('', { cause }), 'cause'),
  'a key of a Map': (tensor) => next(new Map([[tensor, 0]]).keys()),
  'a Set': (tensor) => next(new Set([tensor]).values()),
  'a value of a WeakMap': (tensor, module) => getter(new WeakMap([[module, tensor]]), module),
  'the middle of a long array': (tensor) => reader(new Array<unknown>(1000).fill(0).with(500, tensor), 500),
  'twenty nested arrays': (tensor) =>
    deep(Array.from({ length: 20 }).reduce<unknown[]>((inner) => [inner], [tensor])),
  'a paused generator': (tensor) => {
    const generator = paused(tensor);
    generator.next();
    return next(generator);
  },
  'a promise': (tensor) => reader([Promise.resolve(tensor)], 0),
  'a paused async function': (tensor) =>
    reader([(async (value) => (await Promise.resolve(), value))(tensor)], 0),
  'a timer': (tensor) => {
    let fire!: (value: Tensor) => void;
    const fired = new Promise<Tensor>((resolve) => (fire = resolve));
    setTimeout(fire, 20, tensor);
    return reader([fired], 0);
  },
  "an emitter's listener": (tensor) =>
    caller(new EventEmitter().on('read', () => tensor).listeners('read')[0] as () => Tensor),
  'an async context': (tensor) => {
    const storage = new AsyncLocalStorage<Tensor>();
    return storage.run(tensor, () => AsyncLocalStorage.bind(storage.getStore.bind(storage)));
  },
  'a hook that only libtorch holds': (tensor) => {
    const seen: Tensor[] = [];
    const hook = ((value: Tensor, list: Tensor[]) => void list.push(value)).bind(null, tensor, seen);
    const inner = torch.ones([], { requiresGrad: true }).exp();
    inner.registerHook(hook);
    return ((loss: Tensor, list: Tensor[]) => (loss.backward(), list[0])).bind(null, inner.exp(), seen);
  },
};

test('a tensor from a training step lives on in every kind of place', async () => {
  const fetchers: [place: string, fetch: () => unknown][] = [];
  class Model extends LightningModule {
    weight = new nn.Parameter(torch.zeros([]));
    trainingStep(): Tensor {
      for (const [name, place] of Object.entries(places))
        fetchers.push([name, place(torch.full([], 7), this)]);
      torch.liveTensors();
      return this.weight.square();
    }
    configureOptimizers = () => new optim.SGD(this.parameters(), { lr: 0.1 });
  }
  await new Trainer({ ...quiet, maxEpochs: 1 }).fit(new Model(), [0, 1]);
  torch.liveTensors();
  const values: [string, unknown][] = [];
  for (const [name, fetch] of fetchers) values.push([name, ((await fetch()) as Tensor).item()]);
  expect(values).toEqual([...Object.keys(places), ...Object.keys(places)].map((name) => [name, 7]));
});

describe("what the library shows to a user's code stays usable", () => {
  type Spy = <T extends Tensor>(tensor: T) => T;
  const layer = (spy: Spy) =>
    Object.assign(new nn.Module(), { forward: (x: Tensor) => spy(spy(x).mul(2)).add(1) });
  const leaf = () => new nn.Parameter(torch.ones([2]));

  const situations: Record<string, (spy: Spy) => unknown> = {
    "in a Trainer's hooks": (spy) => {
      class Model extends LightningModule {
        weight = leaf();
        trainingStep = (x: Tensor) => spy(this.weight.mul(spy(x)).sum());
        validationStep = (x: Tensor) => spy(x.neg());
        onBeforeOptimizerStep = () => void spy(this.weight.grad!);
        onTrainBatchEnd = ({ loss }: { loss: Tensor }) => void spy(loss);
        configureOptimizers = () => new optim.Adam(this.parameters());
      }
      const loader = new DataLoader([1, 2, 3, 4], { batchSize: 2 });
      return new Trainer({ ...quiet, maxEpochs: 2 }).fit(new Model(), loader, loader);
    },
    'between the layers of a Sequential': (spy) =>
      new nn.Sequential(new nn.Tanh(), layer(spy), new nn.Tanh(), layer(spy)).forward(torch.ones([2])),
    'in a checkpointed function': (spy) =>
      torch.checkpoint((x) => spy(spy(x).exp()).sum(), leaf().mul(2)).backward(),
    'in backward hooks': (spy) => {
      const linear = new nn.Linear(2, 2);
      linear.registerFullBackwardHook((_, inputs, outputs) =>
        [...inputs, ...outputs].forEach((g) => spy(g!)),
      );
      linear.weight.registerHook((gradient) => void spy(gradient));
      linear.forward(leaf()).sum().backward();
    },
    "in an optimizer's update": (spy) => {
      class Mine extends optim.Optimizer {
        protected override update({ params }: optim.ParamGroup): void {
          for (const param of params) param.sub_(spy(spy(param.grad!).sign()));
        }
      }
      const weight = leaf();
      const optimizer = new Mine([weight], {});
      weight.sum().backward();
      optimizer.step();
      torch.scope(() => optimizer.zeroGrad());
    },
    'in the closure and the state of LBFGS': (spy) => {
      const weight = leaf();
      const optimizer = new optim.LBFGS([weight], { historySize: 1, lr: 0.1 });
      optimizer.step(() => {
        optimizer.zeroGrad();
        const { d, old_dirs = [] } = optimizer.state.get(weight) as { d?: Tensor; old_dirs?: Tensor[] };
        [d ?? [], old_dirs].flat().forEach(spy);
        const loss = spy(weight.pow(4).sum());
        loss.backward();
        return loss;
      });
    },
    "in an optimizer's check of a loaded group": (spy) => {
      class Mine extends optim.SGD {
        protected override checkGroup(): void {
          spy(torch.ones([1]));
        }
      }
      const optimizer = new Mine([leaf()], { lr: 1 });
      optimizer.loadStateDict(optimizer.stateDict());
    },
    "in a recurrent cell's step": (spy) => {
      class Mine extends nn.GRUCell {
        protected override step(input: Tensor, [h]: Tensor[]): Tensor[] {
          return [spy(spy(input).add(spy(h)))];
        }
      }
      new Mine(2, 2).forward(torch.ones([2]));
    },
    "in a weight that attention reads from a user's layer": (spy) => {
      const attention = new nn.MultiheadAttention(2, 1, { batchFirst: true });
      Object.defineProperty(attention.outProj, 'weight', { get: () => spy(spy(torch.eye(2)).neg()) });
      const x = torch.ones([1, 3, 2]);
      attention.forward(x, x, x);
    },
    "in a getter of a loader's sample": (spy) => {
      const sample = Object.defineProperty({}, 'x', { enumerable: true, get: () => spy(torch.ones([2])) });
      return [...new DataLoader([sample, sample], { batchSize: 2 })];
    },
    'in a conversion': (spy) => new nn.BatchNorm1d(2)._apply((tensor) => spy(spy(tensor).clone())),
  };

  test.each(Object.entries(situations))('%s', async (_, run) => {
    const seen: Tensor[] = [];
    await run((tensor) => (seen.push(tensor), tensor));
    torch.liveTensors();
    expect(seen.length).toBeGreaterThan(1);
    expect(seen.filter(({ isDisposed }) => isDisposed)).toEqual([]);
  });
});

describe('a cycle through libtorch', () => {
  const leaf = () => torch.ones([2], { requiresGrad: true });

  class Remembering extends torch.autograd.Function {
    static forward(ctx: { output: Tensor }, x: Tensor): Tensor {
      return (ctx.output = x.exp());
    }
    static backward(ctx: { output: Tensor }, gradient: Tensor): Tensor {
      return gradient.mul(ctx.output);
    }
  }

  /** Each gives a loss whose gradient with respect to `x` is `2 * exp(x)`, provided that the callback runs. */
  const cycles: Record<string, (x: Tensor) => Tensor> = {
    'a hook that refers to its tensor': (x) => {
      const y = x.exp();
      y.registerHook((gradient) => gradient.mul(y.numel()));
      return y.sum();
    },
    'a hook that refers to the loss': (x) => {
      const y = x.exp();
      const loss = y.sum();
      y.registerHook((gradient) => gradient.mul(loss.numel() * 2));
      return loss;
    },
    'a hook that refers to its leaf': (x) => {
      x.registerHook((gradient) => gradient.mul(x.numel()));
      return x.exp().sum();
    },
    'a hook that runs after accumulation': (x) => {
      x.registerPostAccumulateGradHook(() => void x.grad!.mul_(2));
      return x.exp().sum();
    },
    "a Function's context that holds its output": (x) => Remembering.apply(x).mul(2).sum(),
    'a module with a backward hook that stores its output': (x) => {
      class Storing extends nn.Module {
        last?: Tensor;
        forward = (input: Tensor) => (this.last = input.exp());
      }
      const module = new Storing();
      module.registerFullBackwardHook((_, [gradient]) => [gradient!.mul(2)]);
      return module.forward(x).sum();
    },
    'a checkpointed function that refers to its result': (x) => {
      const results: Tensor[] = [];
      results.push(torch.checkpoint((input) => input.exp().mul(results.length > 1 ? 0 : 2), x));
      return results[0].sum();
    },
  };

  test.each(Object.entries(cycles))('is freed once nothing leads to it: %s', (_, make) => {
    const build = (backward: boolean) => void (backward ? make(leaf()).backward() : make(leaf()));
    const before = torch.liveTensors();
    for (let i = 0; i < 20; i++) build(i % 2 === 0);
    expect(torch.liveTensors()).toBeLessThanOrEqual(before);
  });

  test.each(Object.entries(cycles))('lasts while a later node leads to it: %s', (_, make) => {
    const x = leaf();
    const loss = (() => make(x).add(1))();
    torch.liveTensors();
    loss.backward();
    expect(x.grad!.tolist()).toEqual(x.exp().mul(2).tolist());
  });

  test('lasts while only a scope holds its graph', () => {
    const x = leaf();
    torch.scope(() => {
      const loss = cycles['a hook that refers to its tensor'](x);
      torch.liveTensors();
      loss.backward();
    });
    expect(x.grad!.tolist()).toEqual(x.exp().mul(2).tolist());
  });

  test('lasts through a collection in the backward pass that needs it', () => {
    const x = leaf();
    const build = () => {
      const loss = Remembering.apply(x).sum();
      loss.registerHook(() => void torch.liveTensors());
      return loss.mul(2);
    };
    build().backward();
    expect(x.grad!.tolist()).toEqual(x.exp().mul(2).tolist());
  });
});
