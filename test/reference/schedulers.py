"""The rates and momenta that each scheduler gives two groups, with its state dict partway."""

import copy

import torch
from record import emit
from torch.optim import lr_scheduler

METRIC = [5, 4, 4, 4.1, 4, 3.99, 4, 4, 4, 2, 2, 2, 2, 2, 2, 2, 6, 2, 2, 2]
WARM_UP = ("LinearLR", {"start_factor": 0.1, "total_iters": 4})
CASES = [
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("MultiStepLR", {"milestones": [0, 4, 4, 12], "gamma": 0.5}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("ConstantLR", {"factor": 0.25, "total_iters": 12}),
    ("LinearLR", {"start_factor": 0.9, "end_factor": 0.2, "total_iters": 14}),
    ("PolynomialLR", {"total_iters": 15, "power": 2.0}),
    ("LambdaLR", {"lr_lambda": "harmonic"}),
    ("MultiplicativeLR", {"lr_lambda": "harmonic"}),
    ("CosineAnnealingLR", {"T_max": 8, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 2, "T_mult": 2}, [i * 0.7 for i in range(20)]),
    ("OneCycleLR", {"max_lr": [1.0, 0.5], "total_steps": 20}),
    ("OneCycleLR", {"max_lr": 1.0, "epochs": 4, "steps_per_epoch": 5, "three_phase": True, "anneal_strategy": "linear"}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": [1.0, 0.5], "step_size_up": 3, "step_size_down": 4, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": 1.0, "step_size_up": 4, "mode": "exp_range", "gamma": 0.9, "cycle_momentum": False}),
    ("CyclicLR", {"base_lr": [0.0, 0.1], "max_lr": 1.0, "step_size_up": 2, "scale_fn": "harmonic", "scale_mode": "iterations"}),
    ("ReduceLROnPlateau", {"patience": 1, "cooldown": 2, "threshold": 0.01, "min_lr": [0.002, 0.0]}, METRIC),
    ("ReduceLROnPlateau", {"mode": "max", "patience": 2, "threshold_mode": "abs", "factor": 0.5}, METRIC),
    ("SequentialLR", {"schedulers": [WARM_UP, ("CosineAnnealingLR", {"T_max": 16})], "milestones": [4]}),
    ("SequentialLR", {"schedulers": [WARM_UP, ("StepLR", {"step_size": 2}), ("ConstantLR", {})], "milestones": [4, 13]}),
    ("SequentialLR", {"schedulers": [WARM_UP, ("CosineAnnealingWarmRestarts", {"T_0": 5})], "milestones": [4]}),
    ("ChainedScheduler", {"schedulers": [WARM_UP, ("ExponentialLR", {"gamma": 0.9})]}),
]


def build(name, options, optimizer):
    options = dict(options)
    for key in options.keys() & {"lr_lambda", "scale_fn"}:
        options[key] = lambda step: 1 / (1 + step)
    if "schedulers" in options:
        options["schedulers"] = [build(*part, optimizer) for part in options["schedulers"]]
    return getattr(lr_scheduler, name)(optimizer=optimizer, **options)


def make_optimizer():
    params = [torch.zeros(1, requires_grad=True) for _ in range(2)]
    return torch.optim.SGD([{"params": params[:1]}, {"params": params[1:], "lr": 0.5}], lr=0.1, momentum=0.9)


def run(name, options, inputs=None):
    optimizer = make_optimizer()
    scheduler = build(name, options, optimizer)
    trace = []
    for step in range(20):
        trace.append([group[key] for group in optimizer.param_groups for key in ("lr", "momentum")])
        if step == 10:
            halfway = copy.deepcopy({"scheduler": scheduler.state_dict(), "optimizer": optimizer.state_dict()})
        optimizer.step()
        scheduler.step(*inputs[step : step + 1] if inputs else [])
    return {"name": name, "options": options, "inputs": inputs, "trace": trace, "halfway": halfway}


if __name__ == "__main__":
    emit({f"{case[0]} {case[1]}": run(*case) for case in CASES})
