"""Train with sharpness-aware minimization, using one dropout mask for both passes."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
parameters = list(model.parameters())
optimizer = torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
for step in range(4):
    inputs, labels = torch.randn(16, 8), torch.randint(3, (16,))
    with torch.random.fork_rng(devices=[]):
        F.cross_entropy(model(inputs), labels).backward()
    norm = torch.stack([p.grad.norm() for p in parameters]).norm()
    shifts = [0.05 * p.grad / norm for p in parameters]
    originals = [p.detach().clone() for p in parameters]
    for parameter, shift in zip(parameters, shifts):
        parameter.data.add_(shift)
    optimizer.zero_grad()
    loss = F.cross_entropy(model(inputs), labels)
    loss.backward()
    for parameter, shift, original in zip(parameters, shifts, originals):
        if variant == "a":
            parameter.data.sub_(shift)
        else:
            parameter.data = original
    optimizer.step()
    optimizer.zero_grad()
print("result", loss.item())
