// What holds with no GPU. The last group needs the CUDA libtorch and `FULMEN_CUDA=1`, as `.ci/run cuda` has.
import { nn, torch, Trainer } from 'fulmen';
import { addon } from '#lib/tensor/cuda/addon';

const { cuda } = torch;
const describeIf = (condition: boolean) => (condition ? describe : describe.skip);

test.each([['cpu'], [-1], [0.5], ['cuda:x'], [{}]])('%j does not name a GPU', (gpu) => {
  expect(() => cuda.synchronize(gpu as never)).toThrow("torch.cuda.synchronize: expected a GPU's index");
});

test('other wrong arguments are refused by name', () => {
  expect(() => cuda.setPerProcessMemoryFraction(NaN)).toThrow('from 0 to 1');
  expect(() => new cuda.Event({ enable_timing: true } as never)).toThrow('enableTiming');
  expect(() => cuda.stream({} as never, () => 1)).toThrow('expected a torch.cuda.Stream');
  expect(() => torch.ones([1]).recordStream({} as never)).toThrow('expected a torch.cuda.Stream');
});

describeIf(!cuda.isAvailable())('with no GPU', () => {
  test.each<[string, () => unknown]>([
    ['setDevice', () => cuda.setDevice(0)],
    ['currentDevice', () => cuda.currentDevice()],
    ['getDeviceName', () => cuda.getDeviceName()],
    ['memGetInfo', () => cuda.memGetInfo()],
    ['getRngState', () => cuda.getRngState()],
    ['currentStream', () => cuda.currentStream()],
    ['Stream', () => new cuda.Stream()],
    ['Event', () => new cuda.Event()],
  ])('%s throws the reason', (name, call) => {
    expect(call).toThrow(`torch.cuda.${name}: CUDA is not available. ${cuda.unavailableReason()}`);
  });

  test('a tensor asked for on CUDA is an error, not one on the CPU', () => {
    const reason = `CUDA is not available. ${cuda.unavailableReason()}`;
    expect(() => torch.zeros([1], { device: 'cuda' })).toThrow(`torch.zeros: ${reason}`);
    expect(() => torch.zeros([1]).to('cuda')).toThrow(`Tensor.to: ${reason}`);
    expect(() => torch.tensor([1], { device: 'cuda:1' })).toThrow(reason);
    expect(() => new nn.Linear(1, 1).cuda()).toThrow(reason);
    expect(() => new torch.Generator('cuda')).toThrow(`torch.Generator: ${reason}`);
  });

  test('a Trainer that is asked for a GPU gives the reason too', () => {
    expect(() => new Trainer({ accelerator: 'gpu' })).toThrow(`has none. ${cuda.unavailableReason()}`);
  });

  test('what a script does on any machine is harmless', () => {
    cuda.manualSeed(1);
    cuda.manualSeedAll(1);
    cuda.emptyCache();
    expect([cuda.memoryAllocated(), cuda.memoryStats(), cuda.getRngStateAll()]).toEqual([0, {}, []]);
    expect([cuda.isBf16Supported(), cuda.stream(null, () => 7)]).toEqual([false, 7]);
  });
});

describeIf(process.env.FULMEN_CUDA === '1')('over the CUDA libtorch (needs FULMEN_CUDA=1)', () => {
  test('libtorch still knows of CUDA after a seed and a backward pass on the CPU', () => {
    torch.manualSeed(0);
    torch.randn([2], { requiresGrad: true }).sum().backward();
    expect(addon().versions()?.cuda).toBeGreaterThanOrEqual(12_000);
  });

  test("the addon refuses a GPU that is not there, and another kind's object", () => {
    expect(() => addon().memoryStats(64)).toThrow(RangeError);
    expect(() => addon().newStream(256, false)).toThrow('There is no cuda:256');
    expect(() => addon().setStream(addon().newEvent(false) as never)).toThrow(TypeError);
  });

  test('an event that was never recorded is done, and has no time', () => {
    const event = addon().newEvent(true);
    expect(addon().queryEvent(event)).toBe(true);
    expect(() => addon().elapsedTime(event, event)).toThrow(/recorded/);
  });
});
