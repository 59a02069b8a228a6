"""PyTorch's own sample calls and invalid calls (its OpInfo database), through every public form of each op.

The recorded copy keeps one small call for each function; the live run adds methods, in-place forms, aliases,
`out`, more dtypes, float64 as the default dtype, and many more samples.
"""

import json
import re
import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

from calls import Unportable, describe_call, resolve, tensors_in
from record import emit, encode

RECORDING = "--record" in sys.argv
PUBLIC_PATH = re.compile(r"(F|Tensor|torch(\.linalg|\.fft|\.special)?)\.[a-zA-Z]\w*")
MAX_ELEMENTS = 1500
OTHER_DTYPES = [torch.int64, torch.float64, torch.bool, torch.uint8, torch.bfloat16, torch.float16, torch.complex64]
# How many samples an op gets: in float32 as a function, in its other forms, and in each other dtype.
SAMPLES, FORM_SAMPLES, DTYPE_SAMPLES = 24, 3, 2

# Their results hold whatever was in memory, so only dtype and shape compare.
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "resize_", "resize_as_"}
# OpInfo holds these samples in another order than the function takes them.
ARGUMENT_ORDER = {
    "where": lambda input, condition, other: (condition, input, other),
    "einsum": lambda operands, equation: (equation, operands),
    "polygamma": lambda input, n: (n, input),
    "special.polygamma": lambda input, n: (n, input),
    "nn.functional.embedding": lambda weight, input: (input, weight),
    "nn.functional.embedding_bag": lambda weight, input: (input, weight),
    "svd_lowrank": lambda a, b: (a @ b.mT,),
    "pca_lowrank": lambda a, b: (a @ b.mT,),
}


def exists(path):
    try:
        return PUBLIC_PATH.fullmatch(path) and resolve(path) is not None
    except AttributeError:
        return False


def forms(name):
    """The public paths of the op `name`, the function first."""
    if name.startswith("nn.functional."):
        paths = [name.replace("nn.functional", "F"), name.replace("nn.functional", "F") + "_"]
    else:
        paths = [f"torch.{name}", f"Tensor.{name}", f"Tensor.{name}_", f"torch.{name}_"]
    # torch.float, torch.long and the like are dtypes.
    return [path for path in paths if exists(path) and not isinstance(resolve(path), torch.dtype)]


def spread(items, count):
    return items if len(items) <= count else [items[i * (len(items) - 1) // (count - 1)] for i in range(count)]


def is_small(sample):
    return sum(t.numel() for t in tensors_in([sample.input, sample.args, sample.kwargs])) <= MAX_ELEMENTS


def samples_of(op, dtype):
    differentiable = op.supports_autograd and dtype == torch.float32
    torch.manual_seed(0)
    return list(filter(is_small, op.sample_inputs("cpu", dtype, requires_grad=differentiable, set_seed=False)))


def detached(value):
    if isinstance(value, (list, tuple)):
        return [detached(item) for item in value]
    return value.detach() if isinstance(value, torch.Tensor) else value


def run(op, path, sample, **extra):
    args = (sample.input, *sample.args)
    if not path.startswith("Tensor."):
        args = ARGUMENT_ORDER[op.name](*args) if op.name in ARGUMENT_ORDER else args
    elif not isinstance(sample.input, torch.Tensor):
        return []
    if op.name == "unravel_index" and "9223372036854775807" in str(sample.args):
        return []  # A size here is a number, which ends at 2**53.
    if path.endswith("_") or extra:
        args = detached(args)
    try:
        call = describe_call(path, args, {**sample.kwargs, **extra})
    except Unportable:
        return []
    return [{**call, "uninitialised": True} if op.name in UNINITIALISED else call]


def with_out(op, path, sample):
    """The same call, into tensors of no elements."""
    plain = run(op, path, sample)
    if not plain or not tensors_in(plain[0].get("result")):
        return []
    result = plain[0]["result"]
    empty = [torch.empty(0, dtype=tensor.dtype) for tensor in tensors_in(result)]
    return run(op, path, sample, out=empty[0] if isinstance(result, torch.Tensor) else tuple(empty))


def sweep(op):
    paths = [path for name in [op.name, *(alias.name for alias in op.aliases)] for path in forms(name)]
    dtypes = [dtype for dtype in [torch.float32, *OTHER_DTYPES] if dtype in op.supported_dtypes("cpu")]
    if not paths or not dtypes:
        return
    samples = samples_of(op, dtypes[0])
    if RECORDING:
        calls = [call for sample in spread(samples, SAMPLES) for call in run(op, paths[0], sample)]
        telling = [call for call in calls if sum(t.numel() for t in tensors_in(call.get("result"))) > 1]
        yield paths[0], sorted(telling, key=lambda call: len(json.dumps(encode(call))))[:1]
        return
    for path in paths:
        for sample in spread(samples, SAMPLES if path == paths[0] else FORM_SAMPLES):
            yield path, run(op, path, sample)
    for dtype in dtypes[1:]:
        for sample in spread(samples_of(op, dtype), DTYPE_SAMPLES * (3 if dtype == torch.int64 else 1)):
            yield paths[0], run(op, paths[0], sample)
    if torch.int64 in dtypes:
        integers = spread(samples_of(op, torch.int64), FORM_SAMPLES)
        torch.set_default_dtype(torch.float64)
        promoted = [call for sample in integers for call in run(op, paths[0], sample)]
        torch.set_default_dtype(torch.float32)
        yield paths[0], promoted
    if op.supports_out and paths[0].startswith("torch."):
        for sample in spread(samples, 2):
            yield paths[0], with_out(op, paths[0], sample)
    if op.error_inputs_func and op.name not in ARGUMENT_ORDER:
        for invalid in op.error_inputs("cpu"):
            if is_small(invalid.sample_input):
                yield paths[0], run(op, paths[0], invalid.sample_input)


calls = {}
for op in op_db:
    for path, found in sweep(op):
        if RECORDING:
            found = [call for call in found if path not in calls and not path.startswith("F.") and len(json.dumps(encode(call))) < 900]
        if found:
            calls.setdefault(path, []).extend(found)
emit(calls)
