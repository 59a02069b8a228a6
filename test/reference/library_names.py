"""The public names of the packages that people train with, and the members of Lightning's main classes."""

import importlib
import inspect

import lightning
import torch
from lightning.pytorch import tuner
from record import emit

MODULES = {
    "lightning.pytorch": ["", "accelerators", "callbacks", "loggers", "plugins", "profilers", "strategies", "utilities"],
    "lightning.fabric": ["", "utilities"],
    "torchmetrics": ["", "classification", "image", "regression", "retrieval", "text", "wrappers"],
    "torch.nn": ["", "init", "parallel", "utils", "utils.parametrizations", "utils.parametrize", "utils.rnn"],
    "torch.optim": ["", "lr_scheduler"],
    "torch.autograd": ["", "functional"],
    "torch.distributions": ["", "constraints"],
    "torch": ["amp", "profiler", "utils.data"],
}
CLASSES = [lightning.Trainer, lightning.LightningModule, lightning.LightningDataModule, lightning.Fabric, tuner.Tuner]


def exports(path):
    module = importlib.import_module(path)
    names = getattr(module, "__all__", None) or [name for name, value in vars(module).items() if inspect.isclass(value)]
    return sorted(name for name in names if not name.startswith("_"))


def members(cls):
    return [name for name in dir(cls) if not name.startswith("_") and not hasattr(torch.nn.Module, name)]


paths = [f"{package}.{part}".rstrip(".") for package, parts in MODULES.items() for part in parts]
emit({path: exports(path) for path in paths} | {cls.__name__: members(cls) for cls in CLASSES})
