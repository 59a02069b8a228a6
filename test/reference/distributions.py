"""Each family's samples, scores and moments, each transform, and each known divergence, with their gradients.

A case is a tree of class names and arguments, which the tests build too.
"""

import itertools

import torch
from record import emit
from torch import distributions as D
from torch.distributions import kl, relaxed_bernoulli, relaxed_categorical

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)


def real(*shape):
    return torch.randn(shape)


def positive(*shape):
    return torch.rand(shape) * 3 + 0.3


def chance(*shape):
    return torch.rand(shape) * 0.8 + 0.1


def definite(*shape):
    root = real(*shape, shape[-1])
    return root @ root.mT + torch.eye(shape[-1])


def new(name, *args, **named):
    return {"class": name, "args": [*args, named] if named else list(args)}


def build(node, leaves):
    """Makes what `node` describes, and adds its floating tensors to `leaves`."""
    if isinstance(node, torch.Tensor) and node.is_floating_point():
        leaves.append(node.clone().requires_grad_())
        return leaves[-1]
    if isinstance(node, list):
        return [build(item, leaves) for item in node]
    if not isinstance(node, dict):
        return node
    if "class" not in node:
        return {key: build(item, leaves) for key, item in node.items()}
    args = build(node["args"], leaves)
    named = args.pop() if args and isinstance(args[-1], dict) else {}
    home = next(module for module in (D, relaxed_bernoulli, relaxed_categorical) if hasattr(module, node["class"]))
    return getattr(home, node["class"])(*args, **named)


def with_gradients(value, leaves):
    """`value`, and if it is finite, the gradient in all the leaves of a weighted sum of it."""
    if not value.requires_grad or not value.isfinite().all():
        return [value]
    weights = torch.arange(1, value.numel() + 1).sin().view(value.shape)
    try:
        grads = torch.autograd.grad(value, leaves, weights, retain_graph=True, materialize_grads=True)
    except NotImplementedError:
        return [value]
    return [value, torch.cat([grad.flatten() for grad in grads])]


PAIRED = {
    "Normal": lambda n: new("Normal", real(n), positive(n)),
    "Laplace": lambda n: new("Laplace", real(n), positive(n)),
    "Cauchy": lambda n: new("Cauchy", real(n), positive(n)),
    "Gumbel": lambda n: new("Gumbel", real(n), positive(n)),
    "LogNormal": lambda n: new("LogNormal", real(n), positive(n)),
    "Uniform": lambda n: new("Uniform", chance(n) / 3, chance(n) / 3 + 0.5),
    "Exponential": lambda n: new("Exponential", positive(n)),
    "Gamma": lambda n: new("Gamma", positive(n), positive(n)),
    "Beta": lambda n: new("Beta", positive(n), positive(n)),
    "HalfNormal": lambda n: new("HalfNormal", positive(n)),
    "Pareto": lambda n: new("Pareto", chance(n) / 10, positive(n) + 2),
    "Bernoulli": lambda n: new("Bernoulli", logits=real(n)),
    "Binomial": lambda n: new("Binomial", 6, chance(n)),
    "Geometric": lambda n: new("Geometric", chance(n)),
    "Poisson": lambda n: new("Poisson", positive(n)),
    "Categorical": lambda n: new("Categorical", logits=real(n, 3)),
    "OneHotCategorical": lambda n: new("OneHotCategorical", positive(n, 3)),
    "Dirichlet": lambda n: new("Dirichlet", positive(n, 3)),
    "MultivariateNormal": lambda n: new("MultivariateNormal", real(n, 3), scale_tril=torch.linalg.cholesky(definite(n, 3))),
    "LowRankMultivariateNormal": lambda n: new("LowRankMultivariateNormal", real(3), real(n, 3, 2), positive(3)),
    "Independent": lambda n: new("Independent", new("Normal", real(n, 3), positive(3)), 1),
}
FAMILIES = {name: make(2) for name, make in PAIRED.items()} | {
    "Normal of numbers": new("Normal", 1, 2.5),
    "Normal, broadcast": new("Normal", real(2, 1), scale=positive(3)),
    "Normal in float32": new("Normal", real(9).float(), 2),
    "StudentT": new("StudentT", positive(2) + 2, real(2), 1.5),
    "StudentT with heavy tails": new("StudentT", torch.tensor([0.5, 1.5])),
    "Chi2": new("Chi2", positive(2)),
    "HalfCauchy": new("HalfCauchy", positive(2)),
    "InverseGamma": new("InverseGamma", positive(2) + 2, positive(2)),
    "Weibull": new("Weibull", positive(2), positive(2) + 1),
    "Beta below one": new("Beta", 0.3, chance(2)),
    "Bernoulli of probabilities": new("Bernoulli", chance(2)),
    "Binomial of logits": new("Binomial", torch.tensor([3, 3]), logits=real(2)),
    "Geometric of logits": new("Geometric", logits=real(2)),
    "NegativeBinomial": new("NegativeBinomial", positive(2), chance(2)),
    "Categorical of weights": new("Categorical", positive(2, 1, 3)),
    "Categorical with a mask": new("Categorical", logits=torch.tensor([0.3, -torch.inf, 1.0])),
    "Categorical in float32": new("Categorical", logits=real(5, 4).float()),
    "OneHotCategoricalStraightThrough": new("OneHotCategoricalStraightThrough", logits=real(2, 3)),
    "Multinomial": new("Multinomial", 5, positive(2, 3)),
    "RelaxedBernoulli": new("RelaxedBernoulli", torch.tensor(0.7), logits=real(2)),
    "RelaxedOneHotCategorical": new("RelaxedOneHotCategorical", torch.tensor(0.7), positive(2, 3)),
    "MultivariateNormal of a covariance": new("MultivariateNormal", real(2, 3), definite(3)),
    "MultivariateNormal of a precision": new("MultivariateNormal", real(2, 2), precision_matrix=definite(3, 1, 2)),
    "Mixture": new("MixtureSameFamily", new("Categorical", positive(3)), new("Normal", real(3), positive(3))),
    "Mixture of vectors": new(
        "MixtureSameFamily",
        new("Categorical", logits=real(2, 3)),
        new("Independent", new("Normal", real(2, 3, 2), 1), 1),
    ),
    "Squashed normal": new(
        "TransformedDistribution",
        new("Normal", real(2), chance(2)),
        [new("TanhTransform", cache_size=1), new("AffineTransform", real(2), -2)],
    ),
    "Logistic normal": new("TransformedDistribution", new("Normal", real(2, 2), 1), new("StickBreakingTransform")),
    "Broadcast by a transform": new("TransformedDistribution", new("Normal", 0, 1), new("AffineTransform", real(2), 3)),
}
TRANSFORMS = {
    **{name: new(f"{name}Transform") for name in "Exp Sigmoid Softplus Tanh Abs Softmax StickBreaking".split()},
    **{name: new(f"{name}Transform") for name in ["LowerCholesky", "PositiveDefinite"]},
    "Affine": new("AffineTransform", real(2), real(2), event_dim=1),
    "Reshape": new("ReshapeTransform", [2, 2], [4]),
    "Independent": new("IndependentTransform", new("ExpTransform"), 2),
    "CumulativeDistribution": new("CumulativeDistributionTransform", new("Normal", real(2), 2)),
    "Compose": new(
        "ComposeTransform",
        [new("ExpTransform"), new("PowerTransform", positive(2)), new("StickBreakingTransform")],
    ),
}


def attempt(results, name, compute, leaves):
    try:
        results[name] = with_gradients(compute(), leaves)
    except NotImplementedError:
        results[name] = None


def describe_family(case):
    leaves, results = [], {}
    family = build(case, leaves)
    for method in ["sample", "rsample"]:
        torch.manual_seed(1)
        attempt(results, method, lambda: getattr(family, method)([2]), leaves)
    torch.manual_seed(1)
    results["expanded"] = [family.expand([2, *family.batch_shape]).sample()]
    value = results["sample"][0].clone()
    share = torch.tensor(0.3, dtype=value.dtype if value.is_floating_point() else None)
    for name, args in {"log_prob": [value], "cdf": [value], "icdf": [share], "entropy": [], "enumerate_support": []}.items():
        attempt(results, name, lambda: getattr(family, name)(*args), leaves)
    for name in ["mean", "variance", "stddev", "probs", "logits", "covariance_matrix", "precision_matrix", "scale_tril"]:
        if hasattr(type(family), name):
            attempt(results, name, lambda: getattr(family, name), leaves)
    attempt(results, "mode", lambda: family.mode.detach(), leaves)
    flags = [family.has_rsample, family.has_enumerate_support, family.support.is_discrete, family.support.event_dim]
    return {"case": case, "shapes": [family.batch_shape, family.event_shape], "flags": flags, "results": results}


def describe_transform(case):
    leaves, results = [], {}
    x = real(2, 2, 2)
    transform, leaf = build([case, x], leaves)
    y = transform(leaf)
    results["forward"] = with_gradients(y, leaves)
    results["inverse"] = [transform.inv(y.detach())]
    attempt(results, "jacobian", lambda: transform.log_abs_det_jacobian(leaf, y), leaves)
    flags = [transform.bijective, transform.domain.event_dim, transform.codomain.event_dim]
    return {"case": [case, x], "flags": flags, "results": results}


def divergences():
    firsts, seconds = ({name: make(2) for name, make in PAIRED.items()} for _ in range(2))
    results = {}
    for p, q in itertools.product(PAIRED, repeat=2):
        leaves = []
        pair = build([firsts[p], seconds[q]], leaves)
        if p == q or tuple(map(type, pair)) in kl._KL_REGISTRY:
            results[f"{p} {q}"] = with_gradients(D.kl_divergence(*pair), leaves)
    return {"firsts": firsts, "seconds": seconds, "results": results}


emit(
    {f"family {name}": describe_family(case) for name, case in FAMILIES.items()}
    | {f"transform {name}": describe_transform(case) for name, case in TRANSFORMS.items()}
    | {"divergences": divergences()}
)
