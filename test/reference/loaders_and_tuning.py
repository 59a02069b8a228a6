"""Lightning's CombinedLoader, batch-size search and from_datasets, for test/trainer/loaders-and-tuning.parity.test.ts."""

import contextlib
import gc
import logging
import sys
import tempfile
import warnings

import lightning as L
import torch
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from record import emit
from torch.utils.data import DataLoader, TensorDataset

warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)
# Lightning collects garbage before every trial, which would walk all that the imports made.
gc.freeze()

MODES = ["min_size", "max_size_cycle", "max_size", "sequential"]


def plain(batch):
    if isinstance(batch, torch.Tensor):
        return batch.tolist()
    if isinstance(batch, dict):
        return {name: plain(part) for name, part in batch.items()}
    return [plain(part) for part in batch] if isinstance(batch, (list, tuple)) else batch


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([20, 21, 22])


def combined(mode, has_stream):
    short = DataLoader(Stream(), batch_size=1) if has_stream else DataLoader([20, 21, 22], batch_size=1)
    return CombinedLoader({"a": DataLoader(range(7), batch_size=2), "b": [short, DataLoader(range(10, 15))]}, mode)


class Watcher(L.LightningModule):
    """Notes the batches that it gets. One of more than `room` samples runs out of memory."""

    def __init__(self, room=None, samples=0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.room, self.samples, self.batch_size, self.seen = room, samples, 1, []

    def note(self, batch, batch_idx, dataloader_idx=0):
        if self.room is not None and len(batch) > self.room:
            raise RuntimeError("CUDA error: out of memory")
        self.seen.append([plain(batch), batch_idx, dataloader_idx])

    validation_step = test_step = predict_step = note

    def training_step(self, batch, batch_idx):
        self.note(batch, batch_idx)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return DataLoader(range(self.samples), batch_size=self.batch_size)

    val_dataloader = test_dataloader = predict_dataloader = train_dataloader


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(accelerator="cpu", enable_model_summary=False, default_root_dir=ROOT, **quiet, **options)


def loop(fn, mode, has_stream, limit):
    model = Watcher()
    if fn == "fit":
        trainer(max_epochs=2, limit_train_batches=limit, limit_val_batches=0).fit(model, combined(mode, has_stream))
    else:
        getattr(trainer(limit_val_batches=limit), fn)(model, combined(mode, has_stream))
    return {"fn": fn, "mode": mode, "hasStream": has_stream, "limit": limit, "seen": model.seen}


def search(room, samples, **options):
    names = {"initVal": "init_val", "maxTrials": "max_trials", "maxVal": "max_val"}
    tuner = Tuner(trainer(max_epochs=1, num_sanity_val_steps=0))
    size = tuner.scale_batch_size(Watcher(room, samples), **{names.get(key, key): options[key] for key in options})
    return {"room": room, "samples": samples, "options": options, "size": size}


def from_datasets():
    numbers = lambda count: TensorDataset(torch.arange(count))
    model = Watcher()
    trainer().validate(model, L.LightningDataModule.from_datasets(None, [numbers(3), numbers(5)], batch_size=2))
    return model.seen


def cases():
    lockstep = [(fn, mode) for fn in ("fit", "validate") for mode in MODES[:3]]
    return {
        "byHand": {mode: [plain(item) for item in combined(mode, False)] for mode in MODES},
        "loops": [
            *(loop(fn, mode, has_stream, None) for fn, mode in lockstep for has_stream in (False, True)),
            *(loop(fn, mode, False, limit) for fn, mode in lockstep for limit in (4, 0.7)),
            *(loop(fn, "sequential", False, None) for fn in ("validate", "test", "predict")),
        ],
        "searches": [
            *(search(room, 1000, mode=mode) for mode in ("power", "binsearch") for room in (2, 64, 100)),
            *(search(100, 1000, mode=mode, initVal=3) for mode in ("power", "binsearch")),
            *(search(5000, 100, mode=mode) for mode in ("power", "binsearch")),
            *(search(5000, 1000, mode=mode, maxTrials=3) for mode in ("power", "binsearch")),
            search(5000, 1000, maxVal=32),
            search(100, 1000, mode="binsearch", margin=0),
            *(search(100, 1000, method=method) for method in ("validate", "test", "predict")),
        ],
        "fromDatasets": from_datasets(),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as ROOT, contextlib.redirect_stdout(sys.stderr):
        found = cases()
    emit(found)
