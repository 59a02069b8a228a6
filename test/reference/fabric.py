"""Lightning Fabric's loop, and the utilities around it. Read by `test/fabric/fabric.parity.test.ts`."""

import logging
import tempfile
import warnings

import torch
from lightning.fabric import Fabric
from lightning.fabric.utilities import Throughput, measure_flops
from lightning.fabric.utilities.spike import SpikeDetection, TrainingSpikeException
from lightning.pytorch.utilities import grad_norm
from record import emit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

logging.disable(logging.WARNING)
warnings.simplefilter("ignore")


def train(precision):
    fabric = Fabric(accelerator="cpu", precision=precision)
    torch.manual_seed(0)
    x, y = torch.randn(16, 4), torch.randn(16, 2)
    with fabric.init_module():
        model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9))
    loader = fabric.setup_dataloaders(DataLoader(TensorDataset(x, y), batch_size=4, shuffle=True))
    for _ in range(2):
        for inputs, targets in loader:
            optimizer.zero_grad()
            fabric.backward(nn.functional.mse_loss(model(inputs), targets))
            fabric.clip_gradients(model, optimizer, max_norm=0.5)
            optimizer.step()
    return model.state_dict()


def flops():
    with torch.device("meta"):
        cases = {
            "linear": (nn.Sequential(nn.Linear(5, 7), nn.Linear(7, 3)), [2, 4, 5]),
            "convolutions": (nn.Sequential(nn.Conv2d(4, 6, 3, stride=2), nn.ConvTranspose2d(6, 2, 4, 2)), [2, 4, 9, 9]),
            "transformer": (nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), [5, 3, 8]),
        }
        return {
            name: [measure_flops(model, lambda: model(torch.ones(shape)), loss) for loss in (None, torch.sum)]
            for name, (model, shape) in cases.items()
        }


def throughput():
    meter = Throughput(available_flops=1000, world_size=2, window_size=3)
    results = []
    for step in range(1, 5):
        meter.update(time=step**1.5, batches=step, samples=4 * step, lengths=9 * step**2, flops=100 + step)
        results.append(meter.compute())
    return results


def norms():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    model(torch.ones(3)).square().sum().backward()
    return {name: float(norm) for order in (1, 2, 2.5, "inf") for name, norm in grad_norm(model, order).items()}


def spike(losses, options):
    """The batch at which the losses are refused, if there is one."""
    with tempfile.TemporaryDirectory() as folder:
        fabric, callback = Fabric(accelerator="cpu"), SpikeDetection(exclude_batches_path=folder, **options)
        for index, loss in enumerate(losses):
            try:
                callback.on_train_batch_end(fabric, torch.tensor(float(loss)), None, index)
            except TrainingSpikeException:
                return index


LOSSES = [5, 1, 1.2, 0.9, 2.5, 1, 1, 0.2, 4.9, 1, 9, float("inf")]
SPIKE_OPTIONS = [
    {},
    {"window": 2},
    {"window": 2, "warmup": 9},
    {"atol": 3.0, "rtol": None},
    {"mode": "max", "rtol": 0.85},
    {"rtol": 100.0},
]

emit(
    {
        "weights": {precision: train(precision) for precision in ("32-true", "bf16-mixed", "bf16-true")},
        "flops": flops(),
        "throughput": throughput(),
        "norms": norms(),
        "losses": LOSSES,
        "spikes": [[options, spike(LOSSES, options)] for options in SPIKE_OPTIONS],
    }
)
