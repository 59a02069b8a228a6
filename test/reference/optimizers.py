"""Twenty steps of each optimizer on one problem, with its state dict halfway and the parameters at the end."""

import copy

import torch
from record import emit

CASES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "weight_decay": 0.1, "maximize": True}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.8, 0.6), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.05}),
    ("AdamW", {"lr": 0.05, "betas": (0.8, 0.6), "weight_decay": 0.3, "amsgrad": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"centered": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.8, "weight_decay": 0.1, "maximize": True}),
    ("Adamax", {"lr": 0.05, "betas": (0.8, 0.6), "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {}),
    ("NAdam", {"lr": 0.05, "weight_decay": 0.1, "momentum_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"lr": 0.05, "weight_decay": 0.1}),
    ("RAdam", {"lr": 0.05, "betas": (0.8, 0.9), "weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("Adafactor", {}),
    ("Adafactor", {"lr": 0.25, "beta2_decay": -0.5, "eps": (1e-2, 1.0), "d": 1.1, "weight_decay": 0.1, "maximize": True}),
    ("Muon", {}),
    ("Muon", {"lr": 0.05, "momentum": 0.5, "nesterov": False, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}),
]
LBFGS_CASES = [
    {"lr": 0.2, "max_iter": 2, "history_size": 3},
    {"max_iter": 1, "max_eval": 8, "history_size": 3, "line_search_fn": "strong_wolfe"},
    {"lr": 5.0, "max_iter": 2, "max_eval": 4, "history_size": 2, "line_search_fn": "strong_wolfe", "maximize": True},
]


def run(name, options, dtype):
    torch.manual_seed(0)
    x, y, weight, bias = (torch.randn(shape, dtype=dtype) for shape in [(8, 5), (8, 4), (5, 4), (4,)])
    bias = bias.view(1, 4) if name == "Muon" else bias  # It takes only matrices.
    x = x / 4 if dtype.is_complex else x  # A complex sine grows exponentially.
    start = [weight.clone(), bias.clone()]
    params = [weight.requires_grad_(), bias.requires_grad_()]
    groups = params if name == "LBFGS" else [{"params": [weight]}, {"params": [bias], "lr": 0.02}]
    optimizer = getattr(torch.optim, name)(groups, **options)

    def closure():
        optimizer.zero_grad()
        loss = ((x @ weight + bias).sin() - y).abs().square().mean()
        loss = -loss if options.get("maximize") else loss
        loss.backward()
        return loss

    for step in range(20):
        if step == 10:
            halfway = {"params": [p.detach().clone() for p in params], "state": copy.deepcopy(optimizer.state_dict())}
        optimizer.step(closure)
    return {"name": name, "options": options, "x": x, "y": y, "start": start, "halfway": halfway, "end": params}


runs = [(name, options, torch.float64) for name, options in CASES]
runs += [(name, options, torch.float32) for name, options in CASES]
runs += [("LBFGS", options, torch.float64) for options in LBFGS_CASES]
runs += [(name, {"lr": 0.001}, torch.complex128) for name in ["SGD", "Adam", "RMSprop", "Adagrad", "Adadelta", "Adamax", "RAdam"]]
emit({f"{name} {options} {dtype}": run(name, options, dtype) for name, options, dtype in runs})
