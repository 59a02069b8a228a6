"""Runs sample calls in PyTorch and describes each, with its outcome, for `test/support/calls.ts` to replay.

A call is named by its path: `torch.add`, `torch.linalg.qr`, `Tensor.add_`, `F.relu` or `nn.MSELoss`.
Every call starts from seed 0 and from its own copy of the arguments, so random and in-place ones compare too.
"""

import functools
import warnings

import torch

from record import encode

ROOTS = {"torch": torch, "Tensor": torch.Tensor, "F": torch.nn.functional, "nn": torch.nn}

warnings.simplefilter("ignore")


class Unportable(Exception):
    """An argument or result that JavaScript has no counterpart for."""


def resolve(path):
    root, *names = path.split(".")
    return functools.reduce(getattr, names, ROOTS[root])


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def plain(tensor):
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise Unportable
    return tensor.detach().resolve_conj().resolve_neg()


def copy_input(tensor):
    """A copy with the same strides and offset, and how to build it."""
    source = plain(tensor)
    length = source.untyped_storage().nbytes() // source.element_size()
    if source.is_contiguous() and length == source.numel():
        copy, built = source.clone(), {"data": encode(source)}
        if copy.stride() != torch.empty(copy.shape).stride():
            built["view"] = [list(copy.shape), list(copy.stride()), 0]
    else:
        storage = source.as_strided([length], [1], 0).clone()
        view = [list(source.shape), list(source.stride()), source.storage_offset()]
        copy, built = storage.as_strided(*view).detach(), {"data": encode(storage), "view": view}
    if tensor.requires_grad:
        built["requiresGrad"] = True
    return copy.requires_grad_(tensor.requires_grad), built


def portable(value, tensor):
    """`value` in JSON's terms. `tensor` describes each tensor in it."""
    if isinstance(value, torch.Tensor):
        return tensor(value)
    if isinstance(value, (list, tuple)):
        return [portable(item, tensor) for item in value]
    if isinstance(value, dict):
        return {key: portable(item, tensor) for key, item in value.items()}
    if isinstance(value, (torch.dtype, torch.device, torch.memory_format, torch.layout)):
        return str(value).removeprefix("torch.")
    if isinstance(value, complex):
        return {"$complex": [value.real, value.imag]}
    if isinstance(value, float) and value.is_integer():
        return {"$whole": value}
    if isinstance(value, int) and abs(value) >= 2**53:
        return {"$bigint": str(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise Unportable


def substitute(value, copies):
    if isinstance(value, torch.Tensor):
        return copies[id(value)]
    if isinstance(value, dict):
        return {key: substitute(item, copies) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(substitute(item, copies) for item in value)
    return value


def gradients(result, inputs):
    """The gradient of each input that wants one, for a fixed and uneven weighting of the results."""
    outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    if not outputs or not wanted:
        return None
    weights = [torch.arange(t.numel(), dtype=torch.float64).cos().to(t.dtype).view(t.shape) for t in outputs]
    try:
        return [g if g is None else plain(g) for g in torch.autograd.grad(outputs, wanted, weights, allow_unused=True)]
    except (RuntimeError, Unportable):
        return None


def describe_call(path, args, kwargs, forward=None):
    """Runs one call. `forward` holds the arguments of the module that the call constructs."""
    originals = {id(tensor): tensor for tensor in tensors_in([args, kwargs, forward])}
    copied = {key: copy_input(tensor) for key, tensor in originals.items()}
    copies = {key: copy for key, (copy, _) in copied.items()}
    inputs = list(copies.values())
    versions = [tensor._version for tensor in inputs]
    before = [tensor.detach().clone() for tensor in inputs]

    def reference(tensor):
        return {"$input": list(originals).index(id(tensor))}

    call = {"inputs": [built for _, built in copied.values()], "args": portable(args, reference)}
    if kwargs:
        call["named"] = portable(kwargs, reference)
    if forward is not None:
        call["forward"] = portable(forward, reference)

    if torch.get_default_dtype() == torch.float64:
        call["defaultDtype"] = "float64"
    target = resolve(path)
    torch.manual_seed(0)
    try:
        result = (target if callable(target) else target.__get__)(*substitute(args, copies), **substitute(kwargs, copies))
        if forward is not None:
            result = result(*substitute(forward, copies))
    except Exception as error:
        return {**call, "error": str(error)[:100]}

    call["result"] = portable(result, plain)
    if fields := getattr(type(result), "__match_args__", None):
        call["fields"] = list(fields)
    changed = {
        str(index): plain(tensor)
        for index, (tensor, version, old) in enumerate(zip(inputs, versions, before))
        if tensor is not result and (tensor._version != version or encode(plain(tensor)) != encode(old))
    }
    if changed:
        call["changed"] = changed
    if grads := gradients(result, inputs):
        call["gradients"] = grads
    return call


class Recorder:
    """Stands for a namespace, and files each call made through it in `calls`, under its path.

    A call must succeed, unless it is made through `refused`; a module is called by calling what it returns.
    """

    def __init__(self, calls, path, fails=False):
        self._calls, self._path, self._fails = calls, path, fails

    def __getattr__(self, name):
        return Recorder(self._calls, f"{self._path}.{name}", self._fails)

    @property
    def refused(self):
        return Recorder(self._calls, self._path, fails=True)

    def __call__(self, /, *args, **kwargs):
        if self._path.startswith("nn."):
            return lambda *forward: self._file(describe_call(self._path, args, kwargs, forward))
        return self._file(describe_call(self._path, args, kwargs))

    def _file(self, call):
        assert ("error" in call) == self._fails, f"{self._path}: {call.get('error', 'did not fail')}"
        self._calls.setdefault(self._path, []).append(call)


generator = torch.Generator().manual_seed(0)


def normal(*shape, grad=True):
    """Normal samples, whatever the seed of the calls."""
    return torch.randn(shape, generator=generator).requires_grad_(grad)


def uniform(*shape, grad=True):
    """Samples between 0.1 and 0.9."""
    return (torch.rand(shape, generator=generator) * 0.8 + 0.1).requires_grad_(grad)
