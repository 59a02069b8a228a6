"""The Python side of test/interop/files.test.ts: `write FOLDER` makes files, and `check FOLDER` reads Fulmen's."""

import argparse
import collections
import sys
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

DTYPES = "bool uint8 int8 int16 int32 int64 uint16 float16 bfloat16 float32 float64 complex64 float8_e4m3fn".split()


class Net(torch.nn.Module):
    pass


def dtypes():
    return {name: torch.arange(6.0).view(2, 3).to(getattr(torch, name)) for name in DTYPES}


def common():
    """What passes both ways unchanged."""
    base = torch.arange(12.0).view(3, 4)
    return {
        "dtypes": dtypes(),
        "views": [base, base.t(), base[1:, 2]],
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "empty": torch.zeros(0, 2),
        "numbers": [0, -1, 255, 65536, -(2**31) - 1, 2**53 - 1, -(2**70), 0.5, float("inf"), True, None],
        "text": "žluťoučký 🐎",
        "bytes": [b"", b"\x00\xff"],
        "tuple": (1, (2,), ()),
        "complex": 3j,
        "set": {1, "a"},
        "indexed": {0: "a", 1: "b"},
        "digits": {"0": "a"},
        "mixed": {-1: "a", (1, 2): "b", None: "c"},
    }


def python_only():
    from lightning.fabric.utilities.data import AttributeDict

    tagged = torch.ones(2)
    tagged.note = "dropped"
    return {
        "ordered": collections.OrderedDict(b=1, a=2),
        "counter": collections.Counter([3, 3, 5]),
        "default": collections.defaultdict(list, a=[1]),
        "attributes": AttributeDict(lr=0.1),
        "namespace": argparse.Namespace(lr=0.1),
        "torch": [torch.Size([2, 3]), torch.bfloat16, torch.device("cuda", 1), torch.device("cpu")],
        "numpy": [np.float64(0.5), np.float32(2), np.int64(-3), np.bool_(True)],
        "others": [Path("/data/a"), frozenset([1]), bytearray(b"a"), 1 + 2j],
        "tensors": [
            np.arange(6).reshape(2, 3),
            np.asfortranarray(np.arange(6.0).reshape(2, 3)),
            tagged,
            torch.tensor([1 + 2j]).conj().imag,
        ],
        "conjugate": torch.tensor([1 + 2j]).conj(),
    }


def lightning_checkpoint(path):
    from lightning.pytorch import Trainer
    from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
    from lightning.pytorch.demos.boring_classes import BoringModel

    class Model(BoringModel):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters()

        def training_step(self, batch, batch_idx):
            self.log("loss", 1.0)
            return super().training_step(batch, batch_idx)

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
            return [optimizer], [torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])]

    callbacks = [EarlyStopping("loss"), ModelCheckpoint(path.parent, path.stem, monitor="loss")]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    Trainer(max_epochs=1, limit_train_batches=3, limit_val_batches=0, callbacks=callbacks, **quiet).fit(Model(0.01))


def write(folder):
    torch.save(common(), folder / "common.pt")
    for protocol in (2, 4):
        torch.save(python_only(), folder / f"python-{protocol}.pt", pickle_protocol=protocol)
    with zipfile.ZipFile(folder / "common.pt") as plain, zipfile.ZipFile(folder / "packed.pt", "w", 8) as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    torch.save(Net(), folder / "class.pt")
    torch.save(torch.eye(2).to_sparse(), folder / "sparse.pt")
    safetensors.torch.save_file(dtypes(), folder / "dtypes.safetensors", {"format": "pt"})
    lightning_checkpoint(folder / "lightning.ckpt")


def assert_same(actual, expected):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, torch.Tensor):
        layout = lambda t: (t.dtype, t.shape, t.stride(), t.storage_offset(), t.requires_grad, t.tolist())
        assert layout(actual) == layout(expected), (actual, expected)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), (actual, expected)
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, (list, tuple)):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == expected, (actual, expected)


def check(folder):
    for mmap in (False, True):
        loaded = torch.load(folder / "common.back.pt", weights_only=True, mmap=mmap)
        assert_same(loaded, common())
        assert len({view.untyped_storage().data_ptr() for view in loaded["views"]}) == 1
        assert loaded["views"][0].data_ptr() % 64 == 0
    assert zipfile.ZipFile(folder / "common.back.pt").testzip() is None
    ones = torch.ones(2)
    written = {"int": 2, "float": 2.0, "zero": -0.0, "tuple": (1, 2), "state": {0: 1}, "bits": [ones, ones.view(torch.int32)]}
    assert_same(torch.load(folder / "written.pt", weights_only=True), written)
    assert_same(safetensors.torch.load_file(folder / "back.safetensors"), dtypes())
    assert safetensors.safe_open(folder / "back.safetensors", "pt").metadata() == {"by": "fulmen"}
    print("same")


{"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
