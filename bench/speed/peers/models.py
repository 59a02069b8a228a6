"""The workloads of `../../models.ts` in Lightning and `transformers`. `../session.ts` describes what a peer reports.

Usage: models.py <plan as JSON>
"""

import json
import os
import sys
import time
from types import SimpleNamespace

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

plan = SimpleNamespace(**json.loads(sys.argv[1]))
CHANNEL = 3
NEW_TOKENS = 64

started = 0.0


def end_round(loss: float) -> None:
    global started
    os.write(CHANNEL, f"{loss} {time.perf_counter() - started}\n".encode())
    os.read(CHANNEL, 1)
    started = time.perf_counter()


def make_rows(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    ids = torch.randint(1000, 20_000, (count, plan.length))
    lengths = torch.randint(plan.length // 2, plan.length + 1, (count, 1))
    lengths[:: plan.batchSize] = plan.length
    mask = (torch.arange(plan.length) < lengths).long()
    return ids * mask, mask


def fine_tune() -> None:
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            if self.global_step == 0:
                torch.manual_seed(1)
            loss = self.model(input_ids=batch[0], attention_mask=batch[1], labels=batch[2]).loss
            self.log("loss", loss)
            return loss

        def on_train_batch_end(self, output: dict, *_: object) -> None:
            if self.global_step == 1:
                os.write(CHANNEL, b"started\n")
            if self.global_step % plan.steps == 0:
                end_round(output["loss"].item())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), lr=2e-5, fused=plan.tuned or None)

    data = TensorDataset(*make_rows(plan.samples), torch.randint(3, (plan.samples,)))
    model = AutoModelForSequenceClassification.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", num_labels=3)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=plan.rounds * plan.steps,
        logger=lightning.pytorch.loggers.CSVLogger("."),
        enable_progress_bar=not plan.tuned,
    )
    trainer.fit(Classifier(model.train()), DataLoader(data, plan.batchSize))


def generate() -> None:
    ids, mask = (rows.flip(1) for rows in make_rows(plan.batchSize))
    model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    options = dict(min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS, do_sample=False)
    os.write(CHANNEL, b"started\n")
    for tokens in range(NEW_TOKENS, plan.rounds * plan.steps + 1, NEW_TOKENS):
        rows = model.generate(input_ids=ids, attention_mask=mask, **options)
        if tokens % plan.steps == 0:
            end_round(rows.double().mean().item())


torch.manual_seed(0)
(generate if plan.inference else fine_tune)()
