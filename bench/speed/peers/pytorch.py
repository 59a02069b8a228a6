"""The workloads in a plain PyTorch loop and in Lightning. `../session.ts` describes what a peer reports.

Usage: pytorch.py plain|lightning <plan as JSON>
"""

import json
import os
import sys
import time
from contextlib import nullcontext
from importlib.metadata import Distribution, PackageNotFoundError
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, TensorDataset

plan = SimpleNamespace(**json.loads(sys.argv[2]))
CHANNEL = 3
VOCABULARY = 65
IMAGES = {"cnn": (1, 28, 28), "resnet": (3, 32, 32)}


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(plan.width)
        self.qkv = nn.Linear(plan.width, 3 * plan.width)
        self.out = nn.Linear(plan.width, plan.width)
        self.norm2 = nn.LayerNorm(plan.width)
        self.up = nn.Linear(plan.width, 4 * plan.width)
        self.down = nn.Linear(4 * plan.width, plan.width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).split(width, 2)
        q, k, v = (part.view(batch, length, -1, 32).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Tokens(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, plan.width)
        self.positions = nn.Embedding(plan.length, plan.width)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.tokens(ids) + self.positions.weight


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.linear(x).tanh() * 0.5


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def make_layers() -> list[nn.Module]:
    if plan.model == "tiny":
        hidden = [[nn.Linear(64 if i else 32, 64), nn.ReLU()] for i in range(plan.depth)]
        return [*sum(hidden, []), nn.Linear(64, 2)]
    if plan.model == "mlp":
        return [nn.Linear(784, 1000), nn.Tanh(), nn.BatchNorm1d(1000), nn.Dropout(0.2), nn.Linear(1000, 10)]
    if plan.model == "cnn":
        features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
        return [*features, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10)]
    if plan.model == "resnet":
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        features = [convolution(3, 64, 3, 1), nn.ReLU(), *map(BasicBlock, widths, widths[1:])]
        return [*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)]
    if plan.model == "gpt":
        blocks = [Tokens(), *(Attention() for _ in range(plan.depth))]
        return [*blocks, nn.LayerNorm(plan.width), nn.Linear(plan.width, VOCABULARY), nn.Flatten(0, 1)]
    return [nn.Linear(4, 64), *(Residual() for _ in range(plan.depth)), nn.Linear(64, 2), nn.Flatten(0, 1)]


def make_net() -> nn.Module:
    net = nn.Sequential(*make_layers())
    if plan.tuned and plan.model in IMAGES:
        net.to(memory_format=torch.channels_last)
    return torch.compile(net) if plan.compiled else net


def make_data() -> TensorDataset:
    if plan.model == "gpt":
        walk = torch.randint(3, (plan.samples, plan.length + 1)).cumsum(1) % VOCABULARY
        return TensorDataset(walk[:, :-1], walk[:, 1:])
    x = torch.randn(plan.samples, *{"tiny": [32], "resnet": [3072], "residual": [plan.length, 4]}.get(plan.model, [784]))
    y = x[..., : 10 if x.size(-1) >= 784 else 2].argmax(-1)
    return TensorDataset(x.view(-1, *IMAGES[plan.model]) if plan.model in IMAGES else x, y)


def make_loader(data: TensorDataset, rank: int = 0) -> DataLoader:
    """These are the samplers behind `shuffle=True`, with the seed that gives every peer one order."""
    if plan.ranks > 1:
        sampler = DistributedSampler(data, plan.ranks, rank, seed=0)
    else:
        sampler = RandomSampler(data, generator=torch.Generator().manual_seed(0))
    return DataLoader(data, plan.batchSize, sampler=None if plan.inference else sampler)


def make_optimizer(net: nn.Module) -> torch.optim.Optimizer:
    kind = {"tiny": torch.optim.SGD, "mlp": torch.optim.Adam}.get(plan.model, torch.optim.AdamW)
    return kind(net.parameters(), lr=0.01 if plan.model == "tiny" else 1e-3, fused=plan.tuned or None)


class Clock:
    steps = 0
    started = 0.0

    def loss(self, net: nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        if self.steps == 0:
            torch.manual_seed(1)
        return F.cross_entropy(net(x), y.flatten())

    def count(self, loss: torch.Tensor, rank: int = 0) -> None:
        self.steps += 1
        if rank > 0:
            return
        if self.steps == 1:
            os.write(CHANNEL, b"started\n")
        if self.steps % plan.steps == 0:
            os.write(CHANNEL, f"{loss.item()} {time.perf_counter() - self.started}\n".encode())
            os.read(CHANNEL, 1)
            self.started = time.perf_counter()


def run_plain(data: TensorDataset, net: nn.Module, clock: Clock) -> None:
    optimizer = make_optimizer(net.to(plan.device))
    logged = []
    for x, y in make_loader(data):
        with torch.autocast(plan.device, torch.bfloat16) if plan.precision == "bf16-mixed" else nullcontext():
            loss = clock.loss(net, x.to(plan.device), y.to(plan.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        logged.append(loss.item())
        clock.count(loss)


def hide(*packages: str) -> None:
    """Lightning imports some packages if it finds them. They are here for the tests, and must not count against it."""
    find = Distribution.from_name

    def from_name(name: str) -> Distribution:
        if name in packages:
            raise PackageNotFoundError(name)
        return find(name)

    Distribution.from_name = from_name
    sys.modules.update(dict.fromkeys(packages))


def run_lightning(data: TensorDataset, net: nn.Module, clock: Clock) -> None:
    hide("matplotlib", "pandas", "scipy", "torchvision", "transformers")
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = clock.loss(self.net, *batch)
            self.log("loss", loss)
            return loss

        def on_train_batch_end(self, output: dict, *_: object) -> None:
            clock.count(output["loss"], self.global_rank)

        def train_dataloader(self) -> DataLoader:
            return make_loader(data, self.global_rank)

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return make_optimizer(self)

    class Evaluated(Model):
        def validation_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return self.training_step(batch)

        def on_validation_batch_end(self, loss: torch.Tensor, *_: object) -> None:
            clock.count(loss)

    trainer = lightning.Trainer(
        accelerator=plan.device,
        devices=plan.ranks,
        precision=plan.precision,
        max_steps=plan.rounds * plan.steps,
        # Its default where TensorBoard is not installed, and Fulmen's.
        logger=lightning.pytorch.loggers.CSVLogger("."),
        enable_progress_bar=not plan.tuned,
    )
    if plan.inference:
        trainer.validate(Evaluated(), make_loader(data))
    else:
        trainer.fit(Model())


torch.manual_seed(0)
{"plain": run_plain, "lightning": run_lightning}[sys.argv[1]](make_data(), make_net(), Clock())
