"""Compare learning rates from the same seed, with a new or a restored model."""
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn


def build():
    return nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 2))


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = build()
initial = copy.deepcopy(model.state_dict())
for rate in (0.1, 0.01):
    torch.manual_seed(1)
    if variant == "a":
        model = build()
    else:
        model.load_state_dict(initial)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for step in range(3):
        inputs = torch.randn(16, 6)
        loss = F.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("result", rate, loss.item())
