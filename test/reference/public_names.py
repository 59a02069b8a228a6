"""The public functions, methods and properties of PyTorch's op namespaces."""

import inspect

from calls import resolve
from record import emit


def is_operation(path, value):
    if path == "Tensor":
        return True
    module = getattr(value, "__module__", None) or "torch"
    borrowed = path == "F" and not module.startswith(("torch.nn.functional", "torch._C")) and module != "torch"
    return inspect.isroutine(value) and module.startswith("torch") and not borrowed


def names(path):
    members = inspect.getmembers(resolve(path))
    return [name for name, value in members if not name.startswith("_") and is_operation(path, value)]


emit({path: names(path) for path in ["torch", "Tensor", "torch.linalg", "torch.fft", "torch.special", "F"]})
