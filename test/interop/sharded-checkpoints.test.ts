import { torch } from 'fulmen';
import { runCases } from '../strategies/sharding/fixtures/launch';
import { distance, Language, sentences, trainerOf } from '../strategies/sharding/fixtures/models';
import { runPython } from '../support/python';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();

const LIGHTNING = `
import sys, torch, lightning as L
from torch import nn

class Language(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones([]))
        self.tokens = nn.Embedding(23, 10)
        self.positions = nn.Embedding(5, 10).requires_grad_(False)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(10, 2, 13, 0.0, batch_first=True) for _ in range(2))
        self.head = nn.Linear(10, 23)
        self.head.weight = self.tokens.weight

    def training_step(self, batch):
        hidden = self.tokens(batch[0]) + self.positions.weight
        for block in self.blocks:
            hidden = block(hidden)
        return nn.functional.cross_entropy((self.head(hidden) * self.temperature).flatten(0, 1), batch[1].flatten())

    def configure_optimizers(self):
        groups = [{"params": [p for p in self.parameters() if (p.dim() >= 2) == wide]} for wide in (True, False)]
        optimizer = torch.optim.AdamW(groups)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

checkpoint, result = sys.argv[1:]
ids = (torch.arange(120).square() % 23).view(24, 5)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids, (ids + 1) % 23), batch_size=6)
model = Language.load_from_checkpoint(checkpoint).double()
L.Trainer(
    accelerator="cpu", precision=64, max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=0.5,
    logger=False, enable_checkpointing=False, enable_progress_bar=False,
).fit(model, loader, ckpt_path=checkpoint)
torch.save(dict(model.state_dict()), result)
`;

test('Lightning loads a stage 3 checkpoint from three ranks, and trains on from it as we do', async () => {
  const [{ save }] = await runCases<{ save: string }>(3, inScratch(), ['save']);
  runPython('-c', LIGHTNING, save, inScratch('theirs.pt'));
  const trainer = trainerOf({ maxEpochs: 2 });
  const unbroken = new Language();
  await trainer.fit(unbroken, sentences(24, 6));
  expect(distance(await torch.load(inScratch('theirs.pt')), unbroken.stateDict())).toBeLessThan(1e-9);
});
