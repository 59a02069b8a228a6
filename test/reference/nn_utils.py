"""`nn.init`, gradient clipping, padding of sequences, backward hooks, and the order of a module's members."""

import torch
from record import emit
from torch import nn

INITS = [
    ("uniform_", [2, 3], [-2, 3]),
    ("normal_", [2, 3], [1, 0.5]),
    ("trunc_normal_", [4, 5], [0, 1, -0.8, 1]),
    ("trunc_normal_", [4, 5], [0, 1, 1, 3]),
    ("constant_", [2], [0.3]),
    ("ones_", [2], []),
    ("zeros_", [2], []),
    ("eye_", [2, 3], []),
    ("dirac_", [4, 3, 2, 3], [2]),
    ("xavier_uniform_", [2, 3, 2], [2]),
    ("xavier_normal_", [2, 3], []),
    ("kaiming_uniform_", [2, 3, 2], [0.2]),
    ("kaiming_normal_", [2, 3, 2], [0, "fan_out", "relu"]),
    ("orthogonal_", [2, 2, 2], [2]),
    ("orthogonal_", [4, 2], []),
    ("sparse_", [5, 3], [0.5]),
]


def initialised(name, shape, args):
    torch.manual_seed(0)
    return [name, shape, args, getattr(nn.init, name)(torch.empty(shape), *args)]


def clipped(clip, *args):
    torch.manual_seed(0)
    layer = nn.Linear(3, 2)
    layer(torch.randn(4, 3)).square().sum().backward()
    return {"norm": clip(layer.parameters(), *args), "gradients": [p.grad for p in layer.parameters()]}


def sequences():
    parts = [torch.arange(length * 2.0).view(length, 2) + length for length in (2, 3, 1)]
    packed = nn.utils.rnn.pack_sequence(parts, enforce_sorted=False)
    return {
        "parts": parts,
        "packed": list(packed),
        "padded": nn.utils.rnn.pad_packed_sequence(packed, True, -1, 4),
        "left": nn.utils.rnn.pad_sequence(parts, padding_value=9, padding_side="left"),
    }


def backward_hooks():
    torch.manual_seed(0)
    layer, seen = nn.Bilinear(2, 2, 1), []
    layer.register_full_backward_pre_hook(lambda _, output: (output[0] * 3,))
    layer.register_full_backward_hook(lambda _, inputs, output: seen.extend([inputs, output]) or (inputs[0] * 2, None))
    x = torch.randn(2, 2, requires_grad=True)
    layer(x, torch.randn(2, 2)).sum().backward()
    return {"input": seen[0][0], "output": seen[1][0], "gradients": [x.grad, layer.weight.grad]}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenTable = nn.Embedding(3, 2)
        self.register_buffer("mask", torch.ones(2))
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.h = nn.ModuleList([nn.BatchNorm1d(2), nn.BatchNorm1d(2), nn.Linear(2, 2)])
        self.scale = nn.Parameter(torch.ones(1))
        self.gates = nn.ParameterList([torch.ones(2, 3), torch.ones(1)])
        self.heads = nn.ModuleDict({"b": nn.Linear(2, 3, bias=False), "1": nn.ReLU()})
        self.heads["b"].weight = self.tokenTable.weight


def members():
    model = Model()
    return {
        "state": list(model.state_dict()),
        "parameters": [name for name, _ in model.named_parameters()],
        "buffers": [name for name, _ in model.named_buffers()],
        "modules": [name for name, _ in model.named_modules()],
        "printed": repr(model),
    }


emit(
    {
        "inits": [initialised(*init) for init in INITS],
        "gains": [[name, nn.init.calculate_gain(name)] for name in ["conv2d", "tanh", "relu", "leaky_relu", "selu"]],
        "norms": [[*args, clipped(nn.utils.clip_grad_norm_, *args)] for args in [(1, 2), (0.5, 1), (1, "inf"), (99, 2)]],
        "values": clipped(nn.utils.clip_grad_value_, 1.5),
        "sequences": sequences(),
        "backwardHooks": backward_hooks(),
        "members": members(),
    }
)
