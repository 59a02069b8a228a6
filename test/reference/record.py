"""Hands values computed in Python to the jest tests, which read them with `reference(topic)`.

A script in this folder ends with `emit(value)`. It prints JSON, or with `--record` rewrites
`recorded/<script>.json`, the copy that `npm test` uses.
"""

import base64
import json
import math
import sys
from pathlib import Path

import torch


def encode(value):
    if isinstance(value, torch.Tensor):
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.detach().reshape(-1))
        data = flat.view(torch.uint8).numpy().tobytes() if value.numel() else b""
        dtype = str(value.dtype).removeprefix("torch.")
        return {"$tensor": base64.b64encode(data).decode(), "dtype": dtype, "shape": list(value.shape)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": json.dumps(value)}
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    return value


def emit(cases):
    """Writes the dict `cases` with one entry a line, so that a diff shows which ones changed."""
    lines = (f"{json.dumps(name)}:{json.dumps(encode(case), separators=(',', ':'))}" for name, case in cases.items())
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    if "--record" in sys.argv:
        script = Path(sys.argv[0])
        (script.parent / "recorded" / f"{script.stem}.json").write_text(text)
    else:
        sys.stdout.write(text)
