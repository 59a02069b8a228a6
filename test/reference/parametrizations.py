"""Layers with parametrized weights: their state dicts from a seed, two training passes, and what removal leaves."""

import copy
import warnings

import torch
from record import emit
from torch import nn
from torch.nn.utils import parametrizations, parametrize

warnings.simplefilter("ignore")

LINEAR, SQUARE, WIDE = (["Linear", shape, [2, shape[0]]] for shape in ([3, 4], [3, 3], [4, 2]))
CONV, TRANSPOSED = ([name, [2, 3, 2], [1, 2, 4]] for name in ("Conv1d", "ConvTranspose1d"))
CASES = [
    (LINEAR, "weight_norm", {}),
    (CONV, "weight_norm", {"dim": None}),
    (CONV, "weight_norm", {"dim": 2}),
    (["GRUCell", [2, 2], [1, 2]], "weight_norm", {"name": "weight_hh"}),
    (["RNN", [2, 2], [3, 1, 2]], "weight_norm", {"name": "weight_hh_l0"}),
    (LINEAR, "spectral_norm", {}),
    (LINEAR, "spectral_norm", {"name": "bias"}),
    (TRANSPOSED, "spectral_norm", {"n_power_iterations": 2}),
    (SQUARE, "orthogonal", {}),
    (LINEAR, "orthogonal", {}),
    (WIDE, "orthogonal", {"orthogonal_map": "cayley"}),
    (SQUARE, "orthogonal", {"orthogonal_map": "householder", "use_trivialization": False}),
    (SQUARE, "orthogonal", {"use_trivialization": False}),
]


def output_of(layer, x):
    output = layer(x)
    return output[0] if isinstance(output, tuple) else output


def run(layer_case, function, options):
    name, args, shape = layer_case
    torch.manual_seed(0)
    layer = getattr(parametrizations, function)(getattr(nn, name)(*args, dtype=torch.float64), **options)
    start = copy.deepcopy(layer.state_dict())
    x = torch.randn(shape, dtype=torch.float64)
    for _ in range(2):
        layer.zero_grad()
        output_of(layer, x).sin().sum().backward()
        torch.optim.SGD(layer.parameters(), lr=0.1).step()
    trained = copy.deepcopy(layer.state_dict())
    output = output_of(layer.eval(), x)
    parametrize.remove_parametrizations(layer, options.get("name", "weight"))
    return {
        "layer": [name, args],
        "function": function,
        "options": options,
        **{"x": x, "start": start, "trained": trained, "output": output, "removed": layer.state_dict()},
    }


def by_hook(function):
    """The older form, whose keys published weights still have."""
    torch.manual_seed(0)
    layer = nn.Sequential(getattr(nn.utils, function)(nn.Linear(3, 4))).eval()
    return {"state": layer.state_dict(), "output": layer(torch.ones(3))}


emit(
    {f"{function} {options} of {layer[:2]}": run(layer, function, options) for layer, function, options in CASES}
    | {"older": {function: by_hook(function) for function in ["weight_norm", "spectral_norm"]}}
)
