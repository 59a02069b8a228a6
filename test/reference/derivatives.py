"""`torch.autograd.functional` on functions of one tensor and of two, with the gradient of each result."""

import torch
from record import emit
from torch.autograd import functional

torch.manual_seed(0)
x, y, u, v = (torch.randn(shape, dtype=torch.float64) for shape in [(2, 3), (3,), (2, 3), (3,)])
CALLS = {
    "jacobian of one": lambda x, y, **options: functional.jacobian(lambda a: a.sin().cumprod(1), x, **options),
    "jacobian of two": lambda x, y, **options: functional.jacobian(lambda a, b: (a.exp() @ b, b.square()), (x, y), **options),
    "hessian of one": lambda x, y, **options: functional.hessian(lambda a: a.logsumexp(0), y, **options),
    "hessian of two": lambda x, y, **options: functional.hessian(lambda a, b: (a @ b).sin().sum(), (x, y), **options),
    "vjp": lambda x, y, **options: functional.vjp(lambda a, b: (a * b).sin(), (x, y), u, **options),
    "jvp": lambda x, y, **options: functional.jvp(lambda a, b: (a * b).sin(), (x, y), (u, v), **options),
    "vhp": lambda x, y, **options: functional.vhp(lambda a: a.logsumexp(0), y, v, **options),
    "hvp": lambda x, y, **options: functional.hvp(lambda a, b: (a @ b).sin().sum(), (x, y), (u, v), **options),
}


def run(call):
    leaves = [x.clone().requires_grad_(), y.clone().requires_grad_()]
    parts = torch.utils._pytree.tree_leaves(call(*leaves, create_graph=True))
    total = sum(part.square().sum() for part in parts)
    return {"value": call(x, y), "gradients": torch.autograd.grad(total, leaves, materialize_grads=True)}


emit({"inputs": [x, y, u, v]} | {name: run(call) for name, call in CALLS.items()})
