"""What Lightning's callbacks decide and compute, for test/callbacks/lightning.parity.test.ts."""

import contextlib
import logging
import math
import re
import sys
import tempfile
import warnings
from datetime import timedelta
from pathlib import Path

import lightning as L
import torch
from lightning.pytorch import callbacks as C
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.model_summary import summarize
from record import emit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

warnings.simplefilter("ignore")
logging.disable(logging.CRITICAL)

SCORES = [0.9, 0.625, 0.7, 0.5, 0.5, 0.49, 0.8, 0.125, 0.6, 0.7, 0.8, 0.9]


class Net(L.LightningModule):
    """The twin of the class in test/callbacks/fixtures.ts."""

    def __init__(self, norm=False, scores=SCORES, schedule=True):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4) if norm else nn.Identity(), nn.Tanh())
        self.head = nn.Linear(4, 1)
        self.data = TensorDataset(torch.randn(16, 3), torch.randn(16, 1))
        self.scores, self.schedule, self.lr = scores, schedule, 0.1

    def forward(self, x):
        return self.head(self.backbone(x))

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))
        self.log("score", self.scores[self.current_epoch])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([p for p in self.parameters() if p.requires_grad], self.lr, momentum=0.5)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)] if self.schedule else []

    def train_dataloader(self):
        return DataLoader(self.data, batch_size=4)

    def val_dataloader(self):
        return DataLoader(self.data, batch_size=16)


class Rows(Logger):
    name, version = "rows", 0

    def __init__(self):
        self.rows = []

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step):
        if any(name.startswith("lr-") for name in metrics):
            self.rows.append({"step": step, **metrics})


def snake(options):
    return {re.sub("[A-Z]", lambda m: "_" + m[0].lower(), name): value for name, value in options.items()}


def fit(model, callback, **options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False, accelerator="cpu")
    with tempfile.TemporaryDirectory() as folder:
        saves = isinstance(callback, C.ModelCheckpoint)
        trainer = L.Trainer(callbacks=callback, enable_checkpointing=saves, default_root_dir=folder, **quiet | options)
        trainer.fit(model)
    return trainer


def checkpoints(options, trainer=None):
    with tempfile.TemporaryDirectory() as folder:
        callback = C.ModelCheckpoint(folder, **snake(options))
        fit(Net(), callback, max_epochs=8, **snake(trainer or {}))
        files = sorted(file.name for file in Path(folder).iterdir())
        steps = [torch.load(Path(folder, name))["global_step"] for name in files]
    paths = [Path(path).name for path in (callback.best_model_path, callback.kth_best_model_path)]
    return dict(options=options, trainer=trainer or {}, files=files, steps=steps, paths=paths, key=callback.state_key)


def stopping(options, trainer=None, scores=SCORES):
    callback = C.EarlyStopping("score", **snake(options))
    run = fit(Net(scores=scores), callback, max_epochs=12, **snake(trainer or {}))
    outcome = [run.global_step, callback.stopped_epoch, callback.wait_count, callback.stopping_reason.value]
    return dict(options=options, trainer=trainer or {}, scores=scores, outcome=outcome, key=callback.state_key)


def weights(name, options, norm=False, trainer=None):
    model = Net(norm)
    run = fit(model, getattr(C, name)(**snake(options)), max_epochs=6, **snake(trainer or {}))
    floats = {key: value for key, value in model.state_dict().items() if value.is_floating_point()}
    rates = [group["lr"] for group in run.optimizers[0].param_groups]
    loss = run.callback_metrics["val_loss"].item()
    return dict(name=name, options=options, norm=norm, trainer=trainer or {}, weights=floats, rates=rates, loss=loss)


def search(options):
    callback, model = C.LearningRateFinder(**snake(options)), Net(schedule=False)
    fit(model, callback, max_epochs=20, max_steps=4, limit_val_batches=0)
    return dict(options=options, **callback.optimal_lr.results, suggestion=model.lr, weights=model.state_dict())


def rates(options, schedule):
    logger = Rows()
    monitor = [C.BackboneFinetuning(1), C.LearningRateMonitor(**snake(options))]
    fit(Net(schedule=schedule), monitor, max_epochs=3, logger=logger, log_every_n_steps=3)
    return dict(options=options, schedule=schedule, rows=logger.rows, lrs=monitor[1].lrs)


def summary(depth):
    model = Net(norm=True)
    model.example_input_array = torch.zeros(5, 3)
    model.scale = nn.Parameter(torch.ones(1500), requires_grad=False)
    model.backbone[1].eval()
    made = summarize(model, depth)
    columns = zip(made.layer_names, made.layer_types, made.param_nums, made.training_modes, made.in_sizes, made.out_sizes)
    return dict(
        layers=[dict(zip(["name", "type", "numParameters", "training", "inSize", "outSize"], row)) for row in columns],
        totalParameters=made.total_parameters,
        trainableParameters=made.trainable_parameters,
        modelSize=made.model_size,
        totalTrainingModes=made.total_training_modes,
    )


FORMATS = ["", ".0f", ".2f", "07.3f", "+.1f", ".2e", "g", ".3g", ".3", ".1%", "8.2f"]
VALUES = [0.0, 0.125, 0.625, 0.375, 2.5, 2.675, -1.5, 100.0, 123456.789, 1e-5, 1e16, math.inf, math.nan]


def cases():
    return {
        "names": [[spec, value, format(value, spec)] for spec in FORMATS for value in VALUES],
        "timedKey": C.ModelCheckpoint(train_time_interval=timedelta(days=1, minutes=2)).state_key,
        "checkpoints": [
            checkpoints({}),
            checkpoints({"saveTopK": -1, "everyNEpochs": 3}),
            checkpoints({"monitor": "score", "saveTopK": 3, "saveLast": True, "filename": "{epoch:02d}-{score:.2f}"}),
            checkpoints({"monitor": "score", "mode": "max", "saveTopK": 2, "autoInsertMetricName": False}),
            checkpoints({"monitor": "score", "saveTopK": 3, "filename": "best"}),
            checkpoints({"monitor": "score", "saveTopK": -1, "filename": "m-{absent}"}),
            checkpoints({"filename": "same", "saveTopK": -1, "enableVersionCounter": False}),
            checkpoints({"everyNTrainSteps": 3, "saveTopK": -1}, {"accumulateGradBatches": 2}),
            checkpoints({"everyNTrainSteps": 5, "monitor": "step", "mode": "max", "saveTopK": 2, "saveLast": "link"}),
            checkpoints({"monitor": "val_loss", "saveTopK": 2}, {"valCheckInterval": 2}),
            checkpoints({"saveTopK": -1}, {"checkValEveryNEpoch": 3}),
            checkpoints({"saveTopK": 0, "saveLast": True}),
            checkpoints({"saveTopK": -1}, {"maxSteps": 6}),
        ],
        "stopping": [
            stopping({}),
            stopping({"patience": 1}),
            stopping({"patience": 2, "minDelta": 0.05}),
            stopping({"mode": "max", "patience": 4}),
            stopping({"stoppingThreshold": 0.55}),
            stopping({"divergenceThreshold": 0.85, "patience": 9}, scores=SCORES[1:] + [1.0]),
            stopping({}, scores=[0.5, 0.4, math.nan] + SCORES),
            stopping({"patience": 1}, {"minEpochs": 5}),
            stopping({"patience": 3}, {"valCheckInterval": 2}),
            stopping({"patience": 1}, {"checkValEveryNEpoch": 2}),
        ],
        "weights": [
            weights("WeightAveraging", {}, norm=True),
            weights("EMAWeightAveraging", {"decay": 0.9}, norm=True, trainer={"accumulateGradBatches": 2}),
            weights("EMAWeightAveraging", {"decay": 0.5, "useBuffers": False, "updateEveryNSteps": 3}, norm=True),
            weights("EMAWeightAveraging", {"decay": 0.8, "updateStartingAtStep": 2, "updateStartingAtEpoch": 3}),
            weights("StochasticWeightAveraging", {"swaLrs": 0.02, "swaEpochStart": 2, "annealingEpochs": 3}),
            weights("StochasticWeightAveraging", {"swaLrs": 0.2, "swaEpochStart": 0.5, "annealingStrategy": "linear"}),
            weights("StochasticWeightAveraging", {"swaLrs": 0.02, "swaEpochStart": 3}, norm=True),
            weights("BackboneFinetuning", {"unfreezeBackboneAtEpoch": 2}, norm=True),
            weights("BackboneFinetuning", {"unfreezeBackboneAtEpoch": 1, "backboneInitialLr": 0.05}),
            weights("GradientAccumulationScheduler", {"scheduling": {1: 4, 3: 2}}),
        ],
        "searches": [
            search({"minLr": 1e-3, "maxLr": 100, "numTrainingSteps": 60}),
            search({"minLr": 1e-3, "maxLr": 0.5, "numTrainingSteps": 30, "mode": "linear"}),
        ],
        "rates": [
            rates({}, True),
            rates({"logMomentum": True, "logWeightDecay": True}, False),
            rates({"loggingInterval": "step"}, True),
        ],
        "summaries": {str(depth): summary(depth) for depth in (1, -1)},
    }


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        found = cases()
    emit(found)
