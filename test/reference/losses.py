"""Values and gradients of every loss, as a function and as a module."""

import torch

from calls import Recorder, normal, uniform
from record import emit

calls = {}
F, nn = Recorder(calls, "F"), Recorder(calls, "nn")
x, y, z = normal(2, 3), normal(2, 3), normal(2, 3)
probabilities, factors = uniform(2, 3, grad=False), uniform(3, grad=False)
classes, signs = torch.tensor([2, 1]), normal(2, 3, grad=False).sign()
sequence = (normal(4, 2, 3).log_softmax(2), torch.tensor([[1, 2], [2, 2]]))

# Function, module, inputs, and options that differ from every default.
LOSSES = [
    ("l1_loss", "L1Loss", (x, y), {}),
    ("mse_loss", "MSELoss", (x, y), {}),
    ("smooth_l1_loss", "SmoothL1Loss", (x, y), dict(beta=0.5)),
    ("huber_loss", "HuberLoss", (x, y), dict(delta=0.5)),
    ("poisson_nll_loss", "PoissonNLLLoss", (x.abs(), y.abs() * 3), dict(log_input=False, full=True, eps=0.1)),
    ("gaussian_nll_loss", "GaussianNLLLoss", (x, y, uniform(2, 3)), dict(full=True, eps=0.4)),
    ("nll_loss", "NLLLoss", (x, classes), dict(weight=factors, ignore_index=1)),
    ("cross_entropy", "CrossEntropyLoss", (x, classes), dict(weight=factors, ignore_index=1, label_smoothing=0.1)),
    ("binary_cross_entropy", "BCELoss", (uniform(2, 3), probabilities), dict(weight=factors)),
    ("binary_cross_entropy_with_logits", "BCEWithLogitsLoss", (x, probabilities), dict(weight=factors, pos_weight=factors * 2)),
    ("multilabel_soft_margin_loss", "MultiLabelSoftMarginLoss", (x, probabilities), dict(weight=factors)),
    ("kl_div", "KLDivLoss", (x, probabilities), dict(log_target=True)),
    ("ctc_loss", "CTCLoss", (*sequence, [4, 3], [2, 2]), dict(blank=0, zero_infinity=True)),
    ("margin_ranking_loss", "MarginRankingLoss", (x, y, signs), dict(margin=0.5)),
    ("hinge_embedding_loss", "HingeEmbeddingLoss", (x, signs), dict(margin=0.5)),
    ("cosine_embedding_loss", "CosineEmbeddingLoss", (x, y, torch.tensor([1, -1])), dict(margin=-0.9)),
    ("soft_margin_loss", "SoftMarginLoss", (x, signs), {}),
    ("multilabel_margin_loss", "MultiLabelMarginLoss", (x, torch.tensor([[2, 0, -1], [1, -1, 0]])), {}),
    ("multi_margin_loss", "MultiMarginLoss", (x, classes), dict(p=2, margin=2.0, weight=factors)),
    ("triplet_margin_loss", "TripletMarginLoss", (x, y, z), dict(margin=3.0, p=1.0, eps=0.1, swap=True)),
    ("triplet_margin_with_distance_loss", "TripletMarginWithDistanceLoss", (x, y, z), dict(margin=3.0, swap=True)),
]
for function, module, inputs, options in LOSSES:
    for named in [{}, {**options, "reduction": "none"}, {**options, "reduction": "sum"}]:
        getattr(F, function)(*inputs, **named)
        getattr(nn, module)(**named)(*inputs)

for function in ["l1_loss", "mse_loss", "huber_loss"]:
    for reduction in ["mean", "sum", "none"]:
        getattr(F, function)(x, y, reduction=reduction, weight=probabilities)
    getattr(F, function)(x, normal(3))
    getattr(F.refused, function)(x, y, weight=factors)
    getattr(F.refused, function)(x, y, reduction="average")
F.smooth_l1_loss(x, normal(2, 1), beta=0.0)
for variance in [0.5, uniform(2), uniform(2, 1)]:
    F.gaussian_nll_loss(x, y, variance)
F.refused.gaussian_nll_loss(x, y, -uniform(2, 3))
F.refused.gaussian_nll_loss(x, y, uniform(3))
F.cross_entropy(x, probabilities, factors)
F.cross_entropy(normal(1, 3, 2), classes[None])
F.refused.cross_entropy(x, classes + 2)
F.refused.binary_cross_entropy(probabilities, factors)
F.refused.binary_cross_entropy_with_logits(x, factors)
F.kl_div(x, probabilities, reduction="batchmean")
nn.KLDivLoss(reduction="batchmean")(x, probabilities)
F.ctc_loss(*sequence, torch.tensor([4, 2]), torch.tensor([2, 2]), zero_infinity=True)
F.refused.margin_ranking_loss(x, y, factors)
F.refused.multi_margin_loss(x, classes, 3)
F.refused.triplet_margin_loss(x, y, z, 0.0)
F.linear_cross_entropy(x, normal(3, 3), classes, linear_bias=normal(3), ignore_index=1)
F.linear_cross_entropy(x, normal(3, 3), probabilities, weight=factors, label_smoothing=0.1)
F.linear_cross_entropy(x, normal(3, 2, 3), classes.repeat(2, 1), reduction="none")
F.refused.linear_cross_entropy(x, normal(3, 3), probabilities, ignore_index=1)
nn.LinearCrossEntropyLoss(3, 3)(x, classes)
nn.LinearCrossEntropyLoss(3, 3, out_features=(2,), bias=True, weight=factors)(x, classes.repeat(2, 1))

emit(calls)
