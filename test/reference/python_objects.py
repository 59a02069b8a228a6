"""Writes, in the folder that is given, checkpoints that hold Python objects, in both of torch.save's formats."""

import collections
import dataclasses
import datetime
import enum
import functools
import pathlib
import sys
import types

import lightning as L
import numpy as np
import torch
from lightning_runs import Regressor, trainer
from omegaconf import OmegaConf
from torch import nn


class Mode(enum.Enum):
    FAST = "fast"


@dataclasses.dataclass
class Config:
    width: int


class WithObjects(Regressor):
    def __init__(self, **hparams):
        super().__init__()
        self.save_hyperparameters(logger=False)


def objects():
    return dict(
        schedule="step",
        optimizer=functools.partial(torch.optim.Adam, lr=0.01),
        activation=nn.ReLU,
        criterion=nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0])),
        backbone=nn.Sequential(nn.Linear(2, 2)),
        function=nn.functional.relu,
        mode=Mode.FAST,
        config=Config(8),
        started=datetime.datetime(2024, 1, 2),
        recent=collections.deque([1, 2], maxlen=3),
        layers=range(3),
        args=types.SimpleNamespace(depth=2),
        classes=np.array([["cat", "é😀"], ["", "b"]]),
        label=np.str_("dog"),
        mixed=np.array(["a", 1], dtype=object),
        permuted=np.arange(8.0).reshape(2, 2, 2).transpose(1, 0, 2),
        columns=np.asfortranarray(np.arange(4).reshape(2, 2)),
        version=torch.__version__,
        top=torch.arange(3.0).topk(1),
        graph=torch.eye(2).to_sparse(),
        byClass={(nn.ReLU, 1): {Mode.FAST}},
    )


def fit(model, file):
    batches = [(torch.ones(4, 4), torch.ones(4, 1))] * 2
    loader = torch.utils.data.DataLoader(batches, batch_size=None)
    run = trainer(max_epochs=1, callbacks=[L.pytorch.callbacks.EarlyStopping("val_loss", patience=7)])
    run.fit(model, loader, loader)
    run.save_checkpoint(file)
    return torch.load(file, weights_only=False)


def main(folder):
    checkpoint = fit(WithObjects(**objects()), folder / "objects.ckpt")
    torch.save(checkpoint, folder / "protocol-5.ckpt", pickle_protocol=5)
    torch.save(checkpoint["state_dict"], folder / "weights.pt")
    # As Lightning 1.4 wrote it, over a PyTorch before 1.6.
    [state] = checkpoint["callbacks"].values()
    checkpoint["callbacks"] = {L.pytorch.callbacks.EarlyStopping: state}
    del checkpoint["loops"]
    checkpoint["epoch"] = 1
    torch.save(checkpoint, folder / "old.ckpt", _use_new_zipfile_serialization=False)

    config = {"schedule": "${base.kind}", "base": {"kind": "step", "sizes": [1, "${..kind}"]}, "home": "${oc.env:HOME}"}
    model = Regressor()
    model._hparams = OmegaConf.create(config)
    fit(model, folder / "hydra.ckpt")

    matrix = torch.arange(6.0).view(2, 3)
    tensors = dict(matrix=matrix, view=matrix.t()[1:], half=matrix.half(), long=matrix.long(), none=torch.zeros(0))
    torch.save(tensors, folder / "old.pt", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
