"""Small programs from torch.export: the records of each archive, and what the module gives on other inputs."""

import base64
import io
import json
import zipfile
from collections import namedtuple

import torch
import torch.nn.functional as F
from record import emit
from torch import nn
from torch.export import Dim

Pair = namedtuple("Pair", ["low", "high"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="Pair")


class Tied(nn.Module):
    """Tied weights, a frozen one, a constant, a transient buffer, and arithmetic on dynamic sizes."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Dropout(0.5)])
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.layers[0].bias.requires_grad_(False)
        self.register_buffer("shift", torch.rand(4), persistent=False)
        self.gain = torch.rand(4)

    def forward(self, ids):
        batch, length = ids.shape
        x = self.embed(ids) * self.gain + self.shift + torch.arange(length)[:, None] * 2.0 / length
        x = self.layers[1](self.layers[0](x))[:, 1:].reshape(batch * (length - 1), 4)
        return self.head(x).masked_fill(x[:, :1] > 1e9, float("-inf"))


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(2))

    def forward(self, pair, times, *, extra_inputs):
        a, b = (pair[0] * self.scale).chunk(2, 1)
        values, indices = (pair[1] + extra_inputs["bias"]).max(1)
        return {"sum": a + b * times, "parts": [values, indices, None], "range": Pair(a.min(), b.max())}


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 2)
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        return F.relu(self.norm(self.conv(x)), inplace=True)


class Modes(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)

    def forward(self, x):
        with torch.no_grad():
            still = self.fc(x).tanh()
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.fc(x)
        chosen = torch.cond(x.sum() > 0, lambda t: t.cos(), lambda t: t.sin(), (x,))
        return self.fc(x) * still + chosen, low


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return self.fc(x) + self.total + torch.arange(2)


class NormAct(nn.BatchNorm2d):
    """A batch norm with a child, as timm has."""

    def __init__(self, channels):
        super().__init__(channels)
        self.act = nn.Softsign()

    def forward(self, x):
        return self.act(super().forward(x))


class Blocks(nn.Module):
    """Layers with and without tensors, one of them called twice, and one that takes two tensors."""

    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Conv2d(1, 2, 1), NormAct(2), nn.ReLU(inplace=True))
        self.pool = nn.AvgPool2d(2)
        self.flat = nn.Flatten()
        self.skip = nn.Identity()
        self.distance = nn.PairwiseDistance()

    def forward(self, x):
        y = self.skip(self.flat(self.pool(self.pool(self.block(x)))))
        return self.distance(y, y.flip(1))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)

    def forward(self, x):
        return self.norm(self.norm(x).exp())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2)

    def forward(self, x):
        return self.lstm(x)[0] @ torch.eye(2, dtype=x.dtype)


def without_debug_notes(value):
    """Stack traces hold paths of the machine, and with the other notes are most of a graph's size."""
    if isinstance(value, list):
        return [without_debug_notes(item) for item in value]
    if not isinstance(value, dict):
        return value
    notes = ("stack_trace", "torch_fn", "source_fn_stack", "from_node", "custom")
    return {key: without_debug_notes(item) for key, item in value.items() if key not in notes}


def records(program):
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    found = {}
    with zipfile.ZipFile(buffer) as archive:
        for path in archive.namelist():
            name, data = path.split("/", 1)[1], archive.read(path)
            if name.endswith(".json"):
                found[name] = json.dumps(without_debug_notes(json.loads(data)), separators=(",", ":"))
            elif not name.startswith((".data", "data/sample_inputs")):
                found[name] = base64.b64encode(data).decode()
    return found


def case(module, example, inputs, *, shapes=None, keywords=({}, {}), core=False, training=False, traced=True):
    """Exports `module` in the mode `traced`, then runs it on `inputs` and differentiates its first output."""
    program = torch.export.export(module.train(traced), example, keywords[0], dynamic_shapes=shapes)
    archive = records(program.run_decompositions() if core else program)
    output = module.train(training)(*inputs, **keywords[1])
    torch.utils._pytree.tree_leaves(output)[0].square().sum().backward()
    return {
        "records": archive,
        "training": training,
        "inputs": [*inputs, keywords[1]] if keywords[1] else inputs,
        "output": torch.utils._pytree.tree_map(
            lambda value: value._asdict() if isinstance(value, Pair) else value,
            output,
            is_leaf=lambda value: isinstance(value, Pair),
        ),
        "gradients": {name: p.grad for name, p in module.named_parameters() if p.grad is not None},
        "state": module.state_dict(),
    }


torch.manual_seed(0)
rand = torch.randn
batch = {0: Dim("batch", max=64)}
emit(
    {
        "tied": case(
            Tied(), (torch.randint(7, (2, 4)),), (torch.randint(7, (3, 5)),), shapes=({**batch, 1: Dim.AUTO},)
        ),
        "nested": case(
            Nested(),
            ([rand(2, 2), rand(2, 2)], 3),
            ([rand(3, 2), rand(3, 2)], 3),
            keywords=({"extra_inputs": {"bias": rand(2)}}, {"extra_inputs": {"bias": rand(2)}}),
            shapes={"pair": [batch, batch], "times": None, "extra_inputs": {"bias": None}},
        ),
        "normTraining": case(Normed(), (rand(2, 2, 4),), (rand(3, 2, 4),), shapes=(batch,), training=True),
        "normEval": case(Normed(), (rand(2, 2, 4),), (rand(3, 2, 4),), shapes=(batch,)),
        "normFromEval": case(Normed(), (rand(3, 2, 4),), (rand(3, 2, 4),), training=True, traced=False),
        "attention": case(nn.TransformerEncoderLayer(4, 2, 4), (rand(3, 2, 4),), (rand(3, 2, 4),)),
        "normCore": case(Normed(), (rand(2, 2, 4),), (rand(3, 2, 4),), shapes=(batch,), core=True, training=True),
        "modes": case(Modes(), (rand(2, 2),), (rand(2, 2),)),
        "counter": case(Counter(), (rand(2, 2),), (rand(2, 2),), core=True),
        "blocks": case(Blocks(), (rand(2, 1, 4, 4),), (rand(3, 1, 4, 4),), shapes=(batch,), training=True),
        "twiceCore": case(Twice(), (rand(4, 2),), (rand(4, 2),), core=True, training=True),
        "twiceCoreFromEval": case(Twice(), (rand(4, 2),), (rand(4, 2),), core=True, training=True, traced=False),
        "lstm": case(Recurrent(), (rand(3, 1, 2),), (rand(3, 1, 2),)),
    }
)
