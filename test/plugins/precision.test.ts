import { deserialize, DoublePrecisionPlugin, NativeAMPPlugin, serialize, torch, type Tensor } from 'fulmen';
import { assertClose, BoringModel } from 'fulmen/testing';
import { callback, quietTrainer } from '../support/training';

describe('precision 64', () => {
  test('converts floats, leaves integers and complex64, and is the default dtype only inside the steps', async () => {
    const seen: Record<string, string[]> = {};
    const note = (where: string, ...tensors: Tensor[]): void => {
      seen[where] = [torch.tensor([0]), ...tensors].map(({ dtype }) => dtype);
    };
    class Watching extends BoringModel {
      phases = this.registerBuffer('phases', torch.complex(torch.rand([3]), torch.rand([3])), false);
      inspect(where: string, [x, labels]: Tensor[]): Tensor {
        note(where, x, labels, this.layer.forward(x), torch.tensor([0], { dtype: 'float16' }));
        return this.step(x);
      }
      override trainingStep = (batch: Tensor[]) => this.inspect('trainingStep', batch);
      override validationStep = (batch: Tensor[]) => this.inspect('validationStep', batch);
      override testStep = (batch: Tensor[]) => this.inspect('testStep', batch);
      override predictStep = (batch: Tensor[]) => this.inspect('predictStep', batch);
      override onFitStart = () => note('onFitStart', this.layer.weight, this.phases);
      override onAfterBackward = () => note('onAfterBackward', this.layer.weight.grad as Tensor);
      override trainingEpochEnd = () => note('trainingEpochEnd');
    }
    const data = [[torch.randn([2, 32]), torch.randint(10, [2, 1])]];
    const [model, trainer] = [new Watching(), quietTrainer({ precision: 64, fastDevRun: 2 })];

    await trainer.fit(model, data, data);
    await trainer.test(model, data);
    await trainer.predict(model, data);

    const inStep = ['float64', 'float64', 'int64', 'float64', 'float16'];
    expect(seen).toEqual({
      onFitStart: ['float32', 'float64', 'complex64'],
      trainingStep: inStep,
      validationStep: inStep,
      testStep: inStep,
      predictStep: inStep,
      onAfterBackward: ['float32', 'float64'],
      trainingEpochEnd: ['float32'],
    });
    expect(data[0][0].dtype).toBe('float32');
  });

  test('connect returns its arguments, and the module still serializes', async () => {
    const [model, optimizers, schedulers] = [new BoringModel(), [], []];
    const connected = new DoublePrecisionPlugin().connect(model, optimizers, schedulers);
    connected.forEach((item, i) => expect(item).toBe([model, optimizers, schedulers][i]));
    const copy = await deserialize<BoringModel>(await serialize(model));
    assertClose(copy.layer.weight, model.layer.weight.double());
  });
});

test.each([
  [16, 'float32', 'float16'],
  ['bf16-mixed', 'float32', 'bfloat16'],
  ['16-true', 'float16', 'float16'],
  ['bf16-true', 'bfloat16', 'bfloat16'],
] as const)(
  'precision %s holds %s weights and computes in %s on the CPU',
  async (precision, weights, outputs) => {
    const [model, trainer] = [new BoringModel(), quietTrainer({ precision, fastDevRun: 2 })];
    expect((await trainer.fit(model)).status).toBe('finished');
    expect([model.layer.weight.dtype, (await trainer.predict(model))[0].dtype]).toEqual([weights, outputs]);
  },
);

describe('16-mixed', () => {
  const data = [torch.ones([1, 32])];
  const scaledBy = (initScale: number) =>
    new NativeAMPPlugin({ scaler: new torch.amp.GradScaler({ initScale }) });

  test('gives backward the scaled loss, and unscales before the hooks and clipping', async () => {
    const model = new BoringModel();
    const before = model.layer.bias?.detach().clone() as Tensor;
    model.trainingStep = (x: Tensor) => model.forward(x).float().sum();
    const seen: Record<string, unknown> = {};
    model.onTrainBatchEnd = ({ loss }: { loss: Tensor }) => void (seen.scaled = loss.item() * 1024);
    model.backward = (loss) => {
      seen.backward = loss.item();
      loss.backward();
    };
    model.onBeforeOptimizerStep = () => void (seen.gradient = model.layer.bias?.grad?.tolist());
    const clipping = { gradientClipVal: 0.5, gradientClipAlgorithm: 'value' } as const;

    await quietTrainer({ ...clipping, plugins: scaledBy(1024), limitValBatches: 0 }).fit(model, data);

    expect(seen).toMatchObject({ backward: seen.scaled, gradient: [1, 1] });
    assertClose(model.layer.bias?.detach(), before.sub(0.05));
  });

  test('skips a step that overflows, and lowers the scale', async () => {
    const [model, plugin] = [new BoringModel(), scaledBy(2 ** 40)];
    const before = model.layer.weight.tolist();
    await quietTrainer({ plugins: plugin, limitValBatches: 0 }).fit(model, data);
    expect(model.layer.weight.tolist()).toEqual(before);
    expect(plugin.scaler?.getScale()).toBe(2 ** 39);
  });

  test('leaves the scale alone over a skipped batch, and autocast off in hooks', async () => {
    const model = Object.assign(new BoringModel(), { trainingStep: () => null });
    const plugin = scaledBy(8);
    const onTrainBatchEnd = jest.fn(() => expect(model.forward(data[0]).dtype).toBe('float32'));
    await quietTrainer({ plugins: plugin, callbacks: callback({ onTrainBatchEnd }) }).fit(model, data, data);
    expect(onTrainBatchEnd).toHaveBeenCalled();
    expect(plugin.stateDict()).toMatchObject({ scale: 8, _growth_tracker: 0 });
  });
});
