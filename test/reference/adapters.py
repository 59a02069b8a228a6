"""Opens the adapters that test/interop/adapters.test.ts saved, each by its folder alone, and saves their outputs."""

import sys
from pathlib import Path

import peft
import torch
import transformers

folder = Path(sys.argv[1])
results = {}
for name, case in torch.load(folder / "cases.pt").items():
    adapter = str(folder / name / "adapter")
    loaders = {
        "peft": getattr(peft, case["peft"]),
        "transformers": getattr(transformers, case["transformers"]),
    }
    results[name] = {}
    for library, loader in loaders.items():
        with torch.no_grad():
            output = loader.from_pretrained(adapter, **case["options"]).eval()(**case["inputs"])
        results[name][library] = output.get("logits", output.get("last_hidden_state"))
torch.save(results, folder / "outputs.pt")
