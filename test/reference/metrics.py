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
MAKERS |= {
    "negatives": lambda n: (torch.rand(n), torch.zeros(n, dtype=torch.long)),
    "ties": lambda n: (torch.randn(n).round(), torch.randn(n).round() + 1e4),
    "images": lambda n: (torch.rand(n // 8, 2, 7, 8), torch.rand(n // 8, 2, 7, 8) * 1.2),
    "volumes": lambda n: (torch.rand(2, 1, 3, 3, 4), torch.rand(2, 1, 3, 3, 4)),
    "queries": lambda n: (torch.randn(n).round(decimals=1), labels(2, n, ignored=True), labels(5, n)),
    "grades": lambda n: (torch.randn(n).round(), labels(4, n), labels(3, n)),
    "speech": lambda n: (["the cat  sat on\u00a0a mat"[:n], "", "a \U0001f642 b"], ["the cat is on the mat", "no", "a b c"[: n - 5]]),
    "doubles": lambda n: (torch.randn(n).double(), torch.randn(n).double()),
    "translations": lambda n: (
        ["the cat is on the mat today", "the the a dog runs in a park fast"[: n * 2]],
        [["there is a cat on the mat", "the cat is on a mat"], ["a dog runs in the park very fast today"]],
    ),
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
for thresholds in [None, 4]:
    binned = {"thresholds": thresholds}
    for name in ["AveragePrecision", "ROC", "PrecisionRecallCurve"]:
        cases += [(f"Binary{name}", binned, inputs) for inputs in ["probabilities", "negatives"]]
        cases += [(name, {"task": "binary", **binned, **IGNORE}, "logits"), (f"Multilabel{name}", {**TAGS, **binned}, "tags")]
        cases += [(name, {"task": "multiclass", **FOUR, **binned}, "scores")]
    cases += [("MulticlassAveragePrecision", {**FOUR, **binned, "average": a}, "scores") for a in ["weighted", "none"]]
    cases += [("MultilabelAveragePrecision", {**TAGS, **binned, "average": "micro"}, "tags")]
    cases += [("MulticlassROC", {**FOUR, **binned, "average": "macro"}, "scores")]
cases += [("MulticlassROC", {**FOUR, "average": "micro"}, "scores")]
cases += [("MulticlassPrecisionRecallCurve", {**FOUR, **IGNORE, "average": a}, "pixels") for a in ["micro", "macro"]]
for average in ["micro", "macro", "weighted", "none"]:
    cases += [("MulticlassJaccardIndex", {**FOUR, "average": average, "ignore_index": i}, "scores") for i in [None, 0]]
    cases += [("JaccardIndex", {"task": "multilabel", **TAGS, "average": average}, "tags")]
for name in ["JaccardIndex", "MatthewsCorrCoef", "CohenKappa", "CalibrationError"]:
    cases += [(f"Binary{name}", {}, inputs) for inputs in ["probabilities", "negatives"]]
    cases += [(f"Binary{name}", IGNORE, "logits"), (name, {"task": "multiclass", **FOUR, **IGNORE}, "pixels")]
for name in ["RetrievalMRR", "RetrievalMAP", "RetrievalNormalizedDCG"]:
    cases += [(name, {**IGNORE, **own}, "queries") for own in [{}, {"top_k": 2, "empty_target_action": "skip"}]]
cases += [
    ("MultilabelMatthewsCorrCoef", TAGS, "tags"),
    *[("MulticlassCohenKappa", {**FOUR, "weights": weights}, "scores") for weights in ["linear", "quadratic"]],
    *[("MulticlassCalibrationError", {**FOUR, "n_bins": 4, "norm": norm}, "scores") for norm in ["l2", "max"]],
    *[("R2Score", {"multioutput": way}, "reals") for way in ["uniform_average", "raw_values", "variance_weighted"]],
    ("R2Score", {"adjusted": 2}, "doubles"),
    ("MeanAbsolutePercentageError", {}, "reals"),
    *[(name, {"num_outputs": 2}, "reals") for name in ["PearsonCorrCoef", "SpearmanCorrCoef"]],
    ("PearsonCorrCoef", {}, "weighted"),
    ("SpearmanCorrCoef", {}, "ties"),
    ("PeakSignalNoiseRatio", {"data_range": 2}, "images"),
    ("PeakSignalNoiseRatio", {"data_range": (0.1, 0.9), "base": 2, "dim": (2, 3), "reduction": "none"}, "images"),
    ("PeakSignalNoiseRatio", {"data_range": 1, "dim": 1}, "images"),
    ("StructuralSimilarityIndexMeasure", {}, "images"),
    ("StructuralSimilarityIndexMeasure", {"sigma": (0.5, 1.0), "data_range": (0.0, 1.0), "reduction": "none"}, "images"),
    ("StructuralSimilarityIndexMeasure", {"gaussian_kernel": False, "kernel_size": 3, "reduction": "sum"}, "volumes"),
    *[(name, {}, "speech") for name in ["WordErrorRate", "CharErrorRate"]],
    ("BLEUScore", {}, "translations"),
    ("BLEUScore", {"n_gram": 2, "smooth": True, "weights": [0.7, 0.3]}, "translations"),
    ("RetrievalMAP", {**IGNORE, "empty_target_action": "pos", "aggregation": "median"}, "queries"),
    *[("RetrievalNormalizedDCG", {"top_k": k}, "grades") for k in [None, 3]],
]
DIFFERENTIABLE = "MeanAbsolutePercentageError R2Score PearsonCorrCoef PeakSignalNoiseRatio StructuralSimilarityIndexMeasure".split()


def in_float64(name):
    """The dtype of the result when float64 is the default, as under a Trainer's `64-true`."""
    torch.set_default_dtype(torch.float64)
    preds, target = BATCHES["probabilities"][0]
    results = [getattr(classification, name)(thresholds=thresholds)(preds.double(), target) for thresholds in [None, 5]]
    torch.set_default_dtype(torch.float32)
    return results


def run(name, options, inputs):
    module = next(m for m in (classification, torchmetrics.text, torchmetrics.image, torchmetrics.retrieval, torchmetrics) if hasattr(m, name))
    metric = getattr(module, name)(**options)
    each = [metric(*batch) for batch in BATCHES[inputs]]
    result = {"name": name, "options": options, "inputs": inputs, "each": each, "all": metric.compute()}
    if name in DIFFERENTIABLE:
        preds, target = BATCHES[inputs][0]
        preds = preds.clone().requires_grad_()
        result["gradient"] = torch.autograd.grad(metric(preds, target).sum(), preds)[0]
    return result


emit(
    {"batches": BATCHES, "float64": {name: in_float64(name) for name in ["BinaryAUROC", "BinaryAveragePrecision"]}}
    | {f"{name} {options} on {inputs}": run(name, options, inputs) for name, options, inputs in cases}
)
