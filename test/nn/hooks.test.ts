import { nn, serialize, torch, type Tensor } from 'fulmen';

class Scale extends nn.Module {
  forward(x: Tensor, factor = 2): Tensor {
    return x.mul(factor);
  }
}

const one = () => torch.ones([], { requiresGrad: true });

describe('forward hooks', () => {
  test('replace arguments and outputs, in order, also when a container makes the call', () => {
    const scale = new Scale();
    scale.registerForwardPreHook((_, [x]) => x.add(1));
    scale.registerForwardPreHook((_, [x]) => [x, 10]);
    scale.registerForwardHook((_, _args, y) => y.add(1));
    scale.registerForwardHook((_, _args, y) => y.neg(), { prepend: true });
    expect(new nn.Sequential(scale).forward(one()).item()).toBe(-19);
  });

  test('leave nothing between the caller and forward once the last is removed', () => {
    const scale = new Scale();
    const hook = jest.fn();
    const handles = [scale.registerForwardHook(hook), scale.registerForwardHook(hook)];
    handles[0].remove();
    handles[0].remove();
    scale.forward(one());
    expect(hook).toHaveBeenCalledTimes(1);
    handles[1].remove();
    expect(Object.hasOwn(scale, 'forward')).toBe(false);
  });

  test("wrap a forward that is the instance's own, and give it back", () => {
    const forward = (x: Tensor) => x.mul(5);
    const module = Object.assign(new Scale(), { forward });
    const handle = module.registerForwardHook((_, _args, y) => y.add(1));
    expect(module.forward(one()).item()).toBe(6);
    handle.remove();
    expect(module).toHaveProperty('forward', forward);
  });

  test('run once when a subclass calls super.forward, and may remove themselves', () => {
    class Twice extends Scale {
      override forward(x: Tensor): Tensor {
        return super.forward(super.forward(x));
      }
    }
    const twice = new Twice();
    const handle = twice.registerForwardHook((_, _args, y) => (handle.remove(), y.add(1)));
    expect([twice.forward(one()).item(), twice.forward(one()).item()]).toEqual([5, 4]);
  });

  test('ignore a returned number, as from a one-line push', () => {
    const scale = new Scale();
    scale.registerForwardHook(jest.fn().mockReturnValue(1));
    expect(scale.forward(one()).item()).toBe(2);
  });

  test('run after a throw only with alwaysCall', () => {
    const layer = new nn.Linear(2, 2);
    const [usual, always] = [jest.fn(), jest.fn()];
    layer.registerForwardHook(usual);
    layer.registerForwardHook(always, { alwaysCall: true });
    expect(() => layer.forward(torch.ones([3]))).toThrow();
    expect([usual.mock.calls.length, always.mock.calls.length]).toEqual([0, 1]);
  });

  test('go with a deep copy and run on the copy', () => {
    const layer = new nn.Linear(1, 1);
    const seen: nn.Module[] = [];
    const handle = layer.registerForwardHook((module) => void seen.push(module));
    const copy = nn.deepCopy(layer);
    handle.remove();
    nn.init.zeros_(copy.weight);
    expect(copy.forward(torch.ones([1])).item()).toBe(copy.bias!.item());
    expect(seen).toHaveLength(1);
    expect(seen[0]).toBe(copy);
  });

  test('stop a built-in from travelling, since they would be lost', async () => {
    const layer = new nn.ReLU();
    layer.registerForwardHook(() => {});
    await expect(serialize(layer)).rejects.toThrow(/forward/);
  });
});

describe('backward hooks', () => {
  test('run with no input gradient when no input needs one', () => {
    const layer = new nn.Linear(1, 1);
    const seen: unknown[] = [];
    layer.registerFullBackwardHook(
      (_, gradInput, [gradOutput]) => void seen.push(gradInput, gradOutput?.item()),
    );
    layer
      .forward(torch.ones([1]))
      .mul(3)
      .backward();
    expect(seen).toEqual([[null], 3]);
  });

  test('run for each call, last call first', () => {
    const scale = new Scale();
    const seen: unknown[] = [];
    scale.registerFullBackwardHook((_, [input], [output]) => void seen.push([input?.item(), output?.item()]));
    scale.forward(scale.forward(one(), 3), 5).backward();
    expect(seen).toEqual([
      [5, 1],
      [15, 5],
    ]);
  });

  test('must return as many gradients as they were given', () => {
    const scale = new Scale();
    scale.registerFullBackwardPreHook(() => []);
    expect(() => scale.forward(one()).backward()).toThrow('an array of 1 gradients');
  });
});

test('state-dict hooks rename keys on the way out and back, and forgive a missing one', () => {
  const layer = new nn.Linear(1, 1);
  const net = new nn.Sequential(layer);
  const rename = (state: nn.StateDict, from: string, to: string) => {
    state[to] = state[from];
    delete state[from];
  };
  layer.registerStateDictPreHook(() => void nn.init.ones_(layer.weight));
  layer.registerStateDictPostHook((_, state, prefix) => rename(state, `${prefix}weight`, `${prefix}kernel`));
  layer.registerLoadStateDictPreHook((_, state, prefix) =>
    rename(state, `${prefix}kernel`, `${prefix}weight`),
  );
  layer.registerLoadStateDictPostHook((_, keys) => void keys.missingKeys.pop());
  expect(net.stateDict()['0.kernel'].item()).toBe(1);
  const state = { '0.kernel': torch.zeros([1, 1]) };
  net.loadStateDict(state);
  expect([layer.weight.item(), Object.keys(state)]).toEqual([0, ['0.kernel']]);
});
