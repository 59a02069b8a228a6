// A loop of one's own, with scopes, a scheduler, a metric and files.
import { DataLoader, F, metrics, nn, optim, TensorDataset, torch, type Tensor } from 'fulmen';

class Gate extends nn.Module {
  linear = new nn.Linear(8, 8);

  override forward(x: Tensor): Tensor {
    return x.mul(this.linear.forward(x).sigmoid());
  }
}

const build = () =>
  new nn.Sequential(new nn.Linear(4, 8), new Gate(), new nn.LayerNorm(8), new nn.Linear(8, 3));

export async function main(folder: string): Promise<number[]> {
  torch.manualSeed(0);
  const x = torch.randn([96, 4]);
  const y = x.narrow(1, 0, 3).argmax(1);
  const model = build();
  const optimizer = new optim.AdamW(model.parameters(), { lr: 0.05 });
  const scheduler = new optim.lrScheduler.StepLR(optimizer, 2, { gamma: 0.5 });
  const losses: Tensor[] = [];
  for (let epoch = 0; epoch < 4; epoch++) {
    for await (const [inputs, labels] of new DataLoader(new TensorDataset(x, y), { batchSize: 32 })) {
      torch.scope(() => {
        const loss = F.crossEntropy(model.forward(inputs), labels);
        optimizer.zeroGrad();
        loss.backward();
        nn.utils.clipGradNorm_(model.parameters(), 1);
        optimizer.step();
        losses.push(loss.detach().keep());
      });
    }
    scheduler.step();
  }

  await torch.save(model.stateDict(), `${folder}/weights.pt`);
  const loaded = build();
  loaded.loadStateDict((await torch.load(`${folder}/weights.pt`)) as nn.StateDict);
  const accuracy = new metrics.Accuracy({ task: 'multiclass', numClasses: 3 });
  torch.noGrad(() => accuracy.update(loaded.forward(x), y));
  return [losses[0].item(), losses.at(-1)!.item(), accuracy.compute().item()];
}
