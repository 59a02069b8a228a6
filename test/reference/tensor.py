"""How PyTorch prints and indexes tensors, and what it draws from a seed."""

import torch
from record import emit

torch.manual_seed(0)
drawn = [torch.randn(5), torch.rand(2, 2), torch.randperm(6), torch.randint(10, (4,))]

nan, inf = float("nan"), float("inf")
printed = [
    torch.tensor(3.5),
    torch.tensor([1.0, -20.0, 0.0, -0.0]),
    torch.tensor([1.0, nan, inf, -inf]),
    torch.tensor([0.5, nan]),
    torch.tensor([0.03125, 0.09375, 0.15625, 2.5]),
    torch.tensor([1.03125, 1.09375, 1e-6, 0.0]),
    torch.tensor([1.0, 1e9]),
    torch.tensor([1e30, -1e-30], dtype=torch.float64),
    torch.zeros(2, 2),
    torch.tensor([2**62, -1]),
    torch.tensor([[True, False]]),
    torch.arange(40, dtype=torch.int8),
    torch.arange(1100).to(torch.uint8),
    torch.empty(0),
    torch.empty(0, 3, dtype=torch.int64),
    torch.randn(30),
    torch.randn(2, 2, 2, 2),
    torch.randn(2, 7, dtype=torch.float64),
    torch.randn(7, 8, 20).half(),
    torch.randn(3).bfloat16(),
    torch.randn(2, 5, dtype=torch.complex64),
    torch.tensor([1 + 2j, -3 - 4j], dtype=torch.complex128),
]

x = torch.arange(24.0).reshape(2, 3, 4)
mask = torch.tensor([True, False, True])
indexed = [
    ([1, -1], x[1, -1]),
    (["...", "1::2", None], x[..., 1::2, None]),
    ([":", mask], x[:, mask]),
    ([":", [True, False, True], 0], x[:, [True, False, True], 0]),
    ([[0, 1], ":", [[0], [3]]], x[[0, 1], :, [[0], [3]]]),
    ([0, ":", [1, 2]], x[0, :, [1, 2]]),
    ([x > 20], x[x > 20]),
    ([True, torch.tensor(1)], x[True, torch.tensor(1)]),
    ([[]], x[[]]),
]

weight = torch.nn.Parameter(torch.ones(2))
emit(
    {
        "drawn": drawn,
        "printed": [(tensor, repr(tensor)) for tensor in printed],
        "annotated": [repr(weight), repr(weight * 2), repr(torch.empty(2, 3, device="meta"))],
        "indexed": indexed,
    }
)
