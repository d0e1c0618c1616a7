"""Tune a frozen network through low-rank factors or through its biases."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
base = nn.Sequential(nn.Linear(10, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
head = nn.Linear(16, 3)
base.requires_grad_(False).eval()
down, up = nn.Parameter(torch.randn(10, 2) / 3), nn.Parameter(torch.zeros(2, 16))
if variant == "b":
    base[0].bias.requires_grad_(True)
    base[1].bias.requires_grad_(True)
extra = [down, up] if variant == "a" else []
optimizer = torch.optim.AdamW([*base.parameters(), *head.parameters(), *extra], lr=0.01)
for step in range(5):
    inputs = torch.randn(16, 10)
    hidden = base(inputs)
    if variant == "a":
        hidden = hidden + F.dropout(inputs, 0.1) @ down @ up
    loss = F.cross_entropy(head(hidden), inputs[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
