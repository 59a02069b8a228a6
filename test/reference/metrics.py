"""What torchmetrics gives for each of two batches, and for both together."""

import warnings

import torch
import torchmetrics
from record import emit
from torchmetrics import classification

warnings.simplefilter("ignore")
torch.manual_seed(0)


def labels(count, *shape, ignored=False):
    values = torch.randint(count, shape)
    return values.masked_fill(torch.rand(shape) < 0.2, -1) if ignored else values


MAKERS = {
    "probabilities": lambda n: (torch.rand(n).round(decimals=1), labels(2, n)),
    "logits": lambda n: (torch.randn(n, 2), labels(2, n, 2, ignored=True)),
    "scores": lambda n: (torch.randn(n, 4), labels(3, n)),
    "classes": lambda n: (labels(3, n), labels(3, n)),
    "pixels": lambda n: (torch.randn(n, 4, 2), labels(4, n, 2, ignored=True)),
    "tags": lambda n: (torch.randn(n, 3), labels(2, n, 3, ignored=True)),
    "reals": lambda n: (torch.randn(n, 2), torch.randn(n, 2)),
    "tokens": lambda n: (torch.randn(n, 2, 5), labels(5, n, 2, ignored=True)),
    "values": lambda n: (torch.randn(n),),
    "weighted": lambda n: (torch.randn(n), torch.rand(n)),
}
BATCHES = {name: [make(13), make(8)] for name, make in MAKERS.items()}
FOUR, TAGS, IGNORE = {"num_classes": 4}, {"num_labels": 3, "ignore_index": -1}, {"ignore_index": -1}

cases = []
for name in ["Accuracy", "Precision", "Recall", "Specificity", "F1Score", "FBetaScore"]:
    own = {"beta": 2.0} if name == "FBetaScore" else {}
    cases += [
        (f"Binary{name}", {**own, "threshold": 0.3}, "probabilities"),
        (name, {**own, "task": "binary", **IGNORE}, "logits"),
        (name, {**own, "task": "multiclass", **FOUR}, "scores"),
        (f"Multiclass{name}", {**own, **FOUR}, "classes"),
        (f"Multilabel{name}", {**own, **TAGS}, "tags"),
    ]
    for average in ["micro", "macro", "weighted", "none"]:
        cases += [
            (f"Multiclass{name}", {**own, **FOUR, **IGNORE, "average": average}, "pixels"),
            (name, {**own, "task": "multilabel", **TAGS, "average": average}, "tags"),
        ]
for name in ["Accuracy", "Precision", "Recall", "F1Score"]:
    cases += [(f"Multiclass{name}", {**FOUR, "top_k": 2, "average": average}, "scores") for average in ["micro", "macro"]]
cases += [("MulticlassPrecision", {**FOUR, "average": "none", "zero_division": 1}, "classes")]
for normalize in [None, "true", "pred", "all"]:
    cases += [
        ("BinaryConfusionMatrix", {"normalize": normalize, **IGNORE}, "logits"),
        ("ConfusionMatrix", {"task": "multiclass", **FOUR, "normalize": normalize}, "scores"),
        ("MultilabelConfusionMatrix", {**TAGS, "normalize": normalize}, "tags"),
    ]
for thresholds in [None, 5, [0.2, 0.5, 0.6]]:
    binned = {"thresholds": thresholds}
    cases += [("BinaryAUROC", binned, "probabilities"), ("AUROC", {"task": "binary", **binned, **IGNORE}, "logits")]
    cases += [("AUROC", {"task": "multiclass", **FOUR, **binned}, "scores")]
    cases += [("MulticlassAUROC", {**FOUR, **IGNORE, **binned, "average": a}, "pixels") for a in ["weighted", "none"]]
    cases += [("MultilabelAUROC", {**TAGS, **binned, "average": a}, "tags") for a in ["micro", "macro", "weighted"]]
cases += [
    ("BinaryAUROC", {"max_fpr": 0.4}, "probabilities"),
    ("MeanSquaredError", {}, "reals"),
    ("MeanSquaredError", {"squared": False, "num_outputs": 2}, "reals"),
    ("MeanAbsoluteError", {}, "reals"),
    ("Perplexity", IGNORE, "tokens"),
    ("MeanMetric", {}, "weighted"),
    *[(name, {}, "values") for name in ["MeanMetric", "SumMetric", "MinMetric", "MaxMetric"]],
]


def run(name, options, inputs):
    module = next(m for m in (classification, torchmetrics.text, torchmetrics) if hasattr(m, name))
    metric = getattr(module, name)(**options)
    each = [metric(*batch) for batch in BATCHES[inputs]]
    return {"name": name, "options": options, "inputs": inputs, "each": each, "all": metric.compute()}


emit({"batches": BATCHES, **{f"{name} {options} on {inputs}": run(name, options, inputs) for name, options, inputs in cases}})
