"""What `transformers` makes of the models of test/interop/models.test.ts and real-models.test.ts.

`models.py FOLDER` reads the cases in `FOLDER/cases.pt`, and writes the results of each to `FOLDER/<index>.pt`.
"""

import re
import sys
import warnings
from pathlib import Path

import torch
import transformers

warnings.simplefilter("ignore")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

BARE_OUTPUTS = ["last_hidden_state", "pooler_output", "encoder_last_hidden_state", "hidden_states"]


def snake(named):
    return {re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name): value for name, value in named.items()}


def camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def abridged(gradient):
    """A real model's gradients take a gigabyte, and most rows of its table of tokens are zeros."""
    if len(gradient) > 10_000:
        return gradient.sum(0)
    return gradient.flatten()[::31].clone() if gradient.numel() > 10_000 else gradient


def forward(model, case):
    torch.manual_seed(0)
    output = model.train(case.get("training", False))(**snake(case["inputs"]))
    hidden = output.get("last_hidden_state")
    (output.loss if hidden is None else hidden.sin().mean()).backward()
    gradients = {key: abridged(each.grad) for key, each in model.named_parameters() if each.grad is not None}
    names = ["loss", "logits"] if hidden is None else BARE_OUTPUTS
    return {"output": {camel(name): output[name] for name in names if name in output}, "gradients": gradients}


def generate(model, prompts, options):
    torch.manual_seed(0)
    return model.eval().generate(**snake(prompts), **snake(options))


def embed(case):
    from sentence_transformers import SentenceTransformer

    return {"embeddings": SentenceTransformer(case["source"], device="cpu").encode(case["texts"], convert_to_tensor=True)}


def run(case):
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModel{case['head']}")
    options = snake(case.get("options", {}))
    model, info = auto.from_pretrained(case["source"], dtype=torch.float32, output_loading_info=True, **options)
    result = {
        "class": type(model).__name__,
        "keys": list(model.state_dict()),
        "unloaded": sorted(str(key) for keys in info.values() for key in keys),
        "defaults": type(model.config)().to_dict(),
    }
    if "copy" in case:
        model.save_pretrained(case["copy"], max_shard_size="10KB")
    result["generated"] = [generate(model, case["prompts"], options) for options in case.get("generations", [])]
    return result | forward(model, case)


folder = Path(sys.argv[1])
for index, case in enumerate(torch.load(folder / "cases.pt")):
    torch.save(embed(case) if "texts" in case else run(case), folder / f"{index}.pt")
