// A model whose weights show any slip in a resume: it has dropout, shuffled data and an optimizer with state.
import { DataLoader, F, LightningModule, nn, optim, TensorDataset, torch, type Tensor } from 'fulmen';

type Batch = [Tensor, Tensor];

/** Four batches an epoch. */
export class Dropping extends LightningModule<{ width?: number }> {
  static source = __filename;
  net: nn.Sequential;
  data: TensorDataset<Batch>;

  constructor(hparams: Dropping['hparams'] = { width: 8 }) {
    super(hparams);
    const { width = 8 } = hparams;
    torch.manualSeed(0);
    this.net = new nn.Sequential(new nn.Linear(3, width), new nn.Dropout(0.5), new nn.Linear(width, 1));
    this.data = new TensorDataset(torch.randn([16, 3]), torch.randn([16, 1]));
  }

  override forward(x: Tensor): Tensor {
    return this.net.forward(x);
  }

  override trainingStep([x, y]: Batch): Tensor {
    const loss = F.mseLoss(this.forward(x), y);
    this.log('loss', loss);
    return loss;
  }

  override configureOptimizers(): optim.Optimizer {
    return new optim.Adam(this.parameters(), { lr: 0.01 });
  }

  override trainDataloader(): DataLoader<Batch> {
    return new DataLoader(this.data, { batchSize: 4, shuffle: true });
  }
}
