"""Training under float16 autocast from a scale so large that the first steps overflow."""

import torch
from record import emit

torch.manual_seed(0)
x, y, weight = torch.randn(8, 4), torch.randn(8, 3), torch.randn(4, 3)
start = weight.clone()
optimizer = torch.optim.SGD([weight.requires_grad_()], lr=0.05, momentum=0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**19, growth_interval=3)
scales = []
for _ in range(20):
    optimizer.zero_grad()
    with torch.autocast("cpu", dtype=torch.float16):
        loss = ((x @ weight).float() - y).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    scales.append(scaler.get_scale())

emit({"x": x, "y": y, "start": start, "end": weight, "scales": scales, "state": scaler.state_dict()})
