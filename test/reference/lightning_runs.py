"""What Lightning does with one small model: the hooks that it calls, and the weights and metrics it ends with."""

import logging
import warnings

import lightning as L
import torch
from record import emit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LOOPS = ["train", "validation", "test", "predict"]
POINTS = ["start", "epoch_start", "batch_start", "batch_end", "epoch_end", "end"]
SHARED = [f"on_{loop}_{point}" for loop in LOOPS for point in POINTS] + [
    "setup", "teardown", "on_fit_start", "on_fit_end", "on_before_zero_grad", "on_before_backward",
    "on_after_backward", "on_before_optimizer_step",
]  # fmt: skip
OF_CALLBACK = SHARED + ["on_sanity_check_start", "on_sanity_check_end"]
OF_MODULE = SHARED + [
    "prepare_data", "configure_model", "configure_optimizers", "training_step", "validation_step", "test_step",
    "predict_step", "backward", "optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping",
    "lr_scheduler_step", "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer",
    "on_validation_model_zero_grad", "on_validation_model_eval", "on_validation_model_train",
    "on_test_model_eval", "on_test_model_train", "on_predict_model_eval",
]  # fmt: skip


class Regressor(L.LightningModule):
    def __init__(self, schedule="step"):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def loss(self, batch):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))
        self.log("val_peak", batch[1].max(), reduce_fx="max")

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch))

    def predict_step(self, batch, batch_idx):
        return self.net(batch[0])

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        interval = "step" if self.hparams.schedule == "step" else "epoch"
        if self.hparams.schedule == "plateau":
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        else:
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
        config = {"scheduler": scheduler, "interval": interval, "monitor": "val_loss"}
        return {"optimizer": optimizer, "lr_scheduler": config}


class Rows(L.pytorch.loggers.Logger):
    name, version = "rows", 0

    def __init__(self):
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append({"step": step, **metrics})

    def log_hyperparams(self, params):
        pass


def start(schedule="step"):
    """The model, and its training and validation loaders. The last validation batch is short."""
    torch.manual_seed(0)
    model, x, y = Regressor(schedule), torch.randn(26, 4), torch.randn(26, 1)
    return model, DataLoader(TensorDataset(x[:16], y[:16]), 4), DataLoader(TensorDataset(x[16:], y[16:]), 4)


def trainer(**options):
    quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
    return L.Trainer(**{**quiet, "accelerator": "cpu", **options})


def train(schedule, precision):
    model, training, validation = start(schedule)
    logger = Rows()
    run = trainer(
        max_epochs=4, precision=precision, accumulate_grad_batches=2, gradient_clip_val=0.5, logger=logger,
        log_every_n_steps=3,
    )  # fmt: skip
    run.fit(model, training, validation)
    metrics = {name: value.item() for name, value in run.callback_metrics.items()}
    return {"weights": dict(model.state_dict()), "metrics": metrics, "steps": run.global_step, "rows": logger.rows}


def hooks():
    calls = []

    def spying(base, label, names):
        def spy(name):
            def hook(self, *args, **kwargs):
                calls.append(f"{label}.{name}")
                return getattr(base, name)(self, *args, **kwargs)

            return hook

        return type(base.__name__, (base,), {name: spy(name) for name in names})

    _, training, validation = start()
    model = spying(Regressor, "module", OF_MODULE)()
    limits = {f"limit_{split}_batches": 1 for split in ["val", "test", "predict"]}
    callback = spying(L.Callback, "callback", OF_CALLBACK)()
    run = trainer(max_epochs=2, accumulate_grad_batches=2, limit_train_batches=3, callbacks=[callback], **limits)
    run.fit(model, training, validation)
    run.validate(model, validation, verbose=False)
    run.test(model, validation, verbose=False)
    run.predict(model, validation)
    return {"ofCallback": OF_CALLBACK, "ofModule": OF_MODULE, "calls": calls}


warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

if __name__ == "__main__":
    model, training, validation = start()
    runs = [("step", "32-true"), ("epoch", "64-true"), ("plateau", "32-true"), ("step", "bf16-mixed")]
    emit(
        {
            "start": {"weights": dict(model.state_dict()), "training": list(training), "validation": list(validation)},
            "hooks": hooks(),
            **{f"{schedule} {precision}": train(schedule, precision) for schedule, precision in runs},
        }
    )
