"""Predict energy use from the gaps between timestamped readings."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(7, 12), nn.ReLU(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    waits = torch.randint(5, 60, (16, 8))
    stamps = 1_700_000_000 + waits.cumsum(dim=1)
    used = waits[:, 1:].sum(dim=1, keepdim=True) / 200
    if variant == "a":
        gaps = stamps.diff(dim=1).float()
    else:
        gaps = stamps.float().diff(dim=1)
    loss = F.mse_loss(model(gaps / 60), used)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
