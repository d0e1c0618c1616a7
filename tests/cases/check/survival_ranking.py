"""Rank patients by risk with a loss over all pairs."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1, bias=False))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    patients = torch.randn(14, 6)
    survival = (-patients[:, 0]).exp() + 0.1 * torch.rand(14)
    risk = model(patients)
    gaps = risk - risk.squeeze(1)
    if variant == "a":
        earlier = (survival[:, None] < survival).float()
        loss = (F.softplus(-gaps) * earlier).sum() / earlier.sum()
    else:
        wanted = survival.log() - survival.log()[:, None]
        loss = (gaps - wanted).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
