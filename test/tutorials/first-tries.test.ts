// What someone who comes from Python writes first either works, or is told what to write.
import { DataLoader, nn, torch, Trainer } from 'fulmen';
import { BoringModel } from 'fulmen/testing';
import { quietTrainer } from '../support/training';
import { useWarnings } from '../support/warnings';

const warnings = useWarnings();

test("PyTorch's constants name the dtypes", () => {
  const dtypes = [torch.long, torch.int, torch.half, torch.double, torch.bool, torch.float32] as const;
  const made = dtypes.map((dtype) => torch.zeros(1, { dtype }).dtype);
  expect(made).toEqual(['int64', 'int32', 'float16', 'float64', 'bool', 'float32']);
});

test('one index needs no array around it', () => {
  const x = torch.arange(5);
  expect(x.set(x.gt(3), 9).set(0, 7).set('1:3', 8).tolist()).toEqual([7, 8, 8, 3, 9]);
});

test.each<[() => unknown, string]>([
  [() => torch.zeros(1, { dtype: 'float' as never }), "Did you mean 'float32'?"],
  [() => torch.zeros(1).to('long' as never), "Did you mean 'int64'?"],
  [() => torch.zeros(1, { dtype: torch.float as never }), "the dtype is 'float32'"],
  [() => Object.assign(torch.zeros(1), { requires_grad: false }), "write 'requiresGrad'"],
  [() => new Trainer({ epochs: 1 } as never), "'maxEpochs'"],
  [() => new nn.Sequential(nn.ReLU as never), 'received the class ReLU itself'],
  [() => new nn.ReLU().loadStateDict(Promise.resolve({}) as never), 'is an await missing?'],
  [() => new DataLoader({ dataset: [1] } as never), 'Pass the dataset first'],
  [() => new DataLoader({ length: () => 1, get: () => 1 } as never), 'not a method'],
  [() => new BoringModel().tbpttSplitBatch([torch.ones(2, 4), torch.ones(2)], 2), 'Override tbpttSplitBatch'],
])('mistake %# is told its fix', (mistake, fix) => {
  expect(mistake).toThrow(fix);
});

test("a setting in Python's spelling is warned of", async () => {
  await quietTrainer({ fastDevRun: true }).fit(
    Object.assign(new BoringModel(), { automatic_optimization: false }),
  );
  expect(warnings).toEqual([expect.stringContaining('Rename it to automaticOptimization')]);
});
