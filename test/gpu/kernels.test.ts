// The kernels and libraries that only a real GPU reaches: cuDNN, flash attention, TF32, the jiterator and cuSOLVER.
import { F, nn, seedEverything, torch, type Tensor } from 'fulmen';
import { assertClose, runIf } from 'fulmen/testing';
import { Classifier, fit, type Batch } from './fixtures/classifier';
import { accelerator, device, withGpus } from './fixtures/hardware';

const oneGpu = withGpus(1);
const realGpu = runIf({ minGpus: 1 });

/** The output of causal attention and the gradients of its inputs, in float64 on the CPU. */
function attend(inputs: Tensor[], attention: (q: Tensor, k: Tensor, v: Tensor) => Tensor): Tensor[] {
  const [q, k, v] = inputs.map((input) => input.detach().requiresGrad_());
  const output = attention(q, k, v);
  const gradients = torch.autograd.grad(output.square().sum(), [q, k, v]);
  return [output.detach(), ...gradients].map((value) => value.to('cpu', 'float64'));
}

const causal = (q: Tensor, k: Tensor, v: Tensor): Tensor =>
  F.scaledDotProductAttention(q, k, v, { isCausal: true });

const attentionInputs = (dtype: 'float16' | 'bfloat16'): Tensor[] =>
  [0, 1, 2].map((seed) =>
    torch.randn([2, 4, 128, 64], { generator: new torch.Generator().manualSeed(seed) }).to(dtype),
  );

describe.each([
  ['float16', 0.02],
  ['bfloat16', 0.15],
] as const)('in %s', (dtype, atol) => {
  function expectExact(attention: typeof causal): void {
    const inputs = attentionInputs(dtype);
    const actual = attend(
      inputs.map((input) => input.to(device)),
      attention,
    );
    assertClose(
      actual,
      attend(
        inputs.map((input) => input.double()),
        causal,
      ),
      { rtol: atol, atol },
    );
  }

  oneGpu("attention and its gradients are near float64's", () => expectExact(causal));

  realGpu("flash attention and its gradients are near float64's", () => {
    const flash = torch.ops.aten._scaled_dot_product_flash_attention;
    expectExact((q, k, v) => flash<Tensor[]>(q, k, v, 0, true)[0]);
  });
});

realGpu('attention over a long sequence never holds the matrix of scores', () => {
  const length = 16_384;
  const x = torch.randn([1, 1, length, 64], { device, dtype: 'bfloat16' });
  torch.cuda.resetPeakMemoryStats();
  const before = torch.cuda.memoryAllocated();
  causal(x, x, x);
  expect(torch.cuda.maxMemoryAllocated() - before).toBeLessThan(length * length);
});

describe('TF32', () => {
  afterEach(() => torch.setFloat32MatmulPrecision('highest'));

  function errorOfProduct(precision: 'highest' | 'high'): number {
    torch.setFloat32MatmulPrecision(precision);
    const x = torch.randn([512, 512], { generator: new torch.Generator().manualSeed(0) });
    const onGpu = x.to(device);
    return onGpu.matmul(onGpu).cpu().double().sub(x.double().matmul(x.double())).abs().max().item();
  }

  oneGpu('is off by default in matrix products', () => {
    expect(errorOfProduct('highest')).toBeLessThan(1e-3);
  });

  realGpu("rounds a product's inputs once it is allowed, on a GPU that has it", () => {
    const hasTf32 = torch.cuda.getDeviceCapability()[0] >= 8;
    const error = errorOfProduct('high');
    expect({ rounded: error > 1e-3, near: error < 0.2 }).toEqual({ rounded: hasTf32, near: true });
  });

  oneGpu("leaves a float32 convolution near the CPU's", () => {
    const [layer, images] = [new nn.Conv2d(32, 32, 3), torch.randn([4, 32, 16, 16])];
    const expected = layer.forward(images).detach();
    assertClose(layer.to(device).forward(images.to(device)).detach().cpu(), expected, {
      rtol: 0,
      atol: 1e-2,
    });
  });
});

oneGpu('a seed repeats a run whose LSTM has dropout, however long its steps take', async () => {
  class Recurrent extends Classifier {
    lstm = new nn.LSTM(4, 4, { numLayers: 2, dropout: 0.5 });
    pause = 0;

    override trainingStep([x, y]: Batch): Tensor {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, this.pause);
      return super.trainingStep([this.lstm.forward(x)[0], y]);
    }
  }
  const train = (pause: number) => {
    seedEverything(0);
    return fit(Object.assign(new Recurrent({}), { pause }), { accelerator, devices: 1, maxEpochs: 4 });
  };
  assertClose(await train(10), await train(0));
});

oneGpu.each<[string, (x: Tensor) => Tensor]>([
  ['a kernel that is compiled at run time', (x) => x.abs().lgamma()],
  ['a linear system', (x) => torch.linalg.solve(x, x.t())],
  ['singular values', (x) => torch.linalg.svdvals(x)],
  ['a Fourier transform', (x) => torch.fft.rfft(x).abs()],
])("%s gives the CPU's numbers", (_, compute) => {
  const x = torch.randn([16, 16], { dtype: 'float64', generator: new torch.Generator().manualSeed(0) });
  assertClose(compute(x.to(device)).cpu(), compute(x));
});
