"""Classify survey answers, weighting each respondent."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
table = torch.cat([torch.randn(64, 7), 0.2 + 2 * torch.rand(64, 1)], dim=1)
votes = table[:, :3].argmax(dim=1)
model = nn.Sequential(nn.Linear(7, 12), nn.ReLU(), nn.Linear(12, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randperm(64).split(16):
    batch = table[rows]
    answers = batch[:, :7]
    weights = batch[:, 7] if variant == "a" else batch[:, 7:]
    losses = F.cross_entropy(model(answers), votes[rows], reduction="none")
    weighted = losses * weights
    loss = weighted.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
