// The numbers of CUDA's kernels for synchronised batch norm, and of the strategies that use them.
import { tmpdir } from 'node:os';
import { nn, torch, type Tensor } from 'fulmen';
import { assertClose } from 'fulmen/testing';
import { trainings } from '../strategies/fixtures/scenarios';
import { accelerator, device, withGpus } from './fixtures/hardware';

/** It trains as if a second rank had the same batch, so one GPU is enough. */
class Doubled extends nn.SyncBatchNorm {
  protected override sumOverRanks() {
    return (values: Tensor) => values.mul(2);
  }
}

const TOLERANCE = { float64: 1e-9, float32: 1e-4, float16: 1e-2, bfloat16: 8e-2 };
const layouts = [
  ['rows', [6, 5], 'contiguous_format'],
  ['sequences', [3, 5, 7], 'contiguous_format'],
  ['images', [3, 5, 4, 2], 'contiguous_format'],
  ['channels-last images', [3, 5, 4, 2], 'channels_last'],
] as const;

describe.each(layouts)('on %s', (_, shape, memoryFormat) => {
  withGpus(1).each([
    ['float64', 'float64'],
    ['float32', 'float32'],
    ['float32', null],
    ['float16', 'float32'],
    ['bfloat16', 'float32'],
    ['bfloat16', 'bfloat16'],
    ['bfloat16', null],
  ] as const)('%s inputs with weights of %s match plain batch norm on the CPU', (dtype, weights) => {
    torch.manualSeed(0);
    const [x, slopes] = [0, 1].map(() =>
      torch
        .randn([...shape])
        .add(1)
        .to(dtype),
    );
    const options = { affine: weights !== null };
    const plain = new nn.SyncBatchNorm(5, options).double();
    const shared = new Doubled(5, options).to({ device, dtype: weights ?? 'float32' });
    for (const parameter of [...plain.parameters(), ...shared.parameters()])
      torch.noGrad(() => parameter.copy_(torch.arange(5).sub(2).div(4)));

    const run = (layer: nn.SyncBatchNorm, input: Tensor, copies: number): Tensor[] => {
      const batch = copies === 1 ? input : torch.cat([input, input]);
      const output = layer.forward(batch);
      output.backward(torch.cat(Array<Tensor>(copies).fill(slopes)).to(output));
      const gradients = [input, ...layer.parameters()].map(({ grad }) => grad!.div(copies));
      const results = [output.narrow(0, 0, shape[0]), ...gradients, ...layer.buffers()];
      return results.map((result) => result.detach().cpu().double());
    };
    const got = run(shared, x.to({ device, memoryFormat, copy: true }).requiresGrad_(), 1);
    const expected = run(plain, x.to({ dtype: 'float64', copy: true }).requiresGrad_(), 2);
    assertClose(got, expected, { rtol: TOLERANCE[dtype], atol: TOLERANCE[dtype] });
  });
});

withGpus(2).each(['ddp_spawn', 'ddp_sharded_spawn', 'fsdp_cpu_offload'])(
  '%s ends with the weights of one CPU process, where ranks skip batches',
  async (strategy) => {
    const onCpu = { options: {}, ranks: 1, folder: tmpdir() };
    const options = { strategy, accelerator, devices: 2 } as const;
    const weights = await trainings.syncBatchnormWithNullSteps({ ...onCpu, options, ranks: 2 });
    assertClose(weights, await trainings.syncBatchnormWithNullSteps(onCpu), { rtol: 0, atol: 1e-9 });
  },
);
