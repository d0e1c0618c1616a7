"""Learn to tell instances apart against a memory bank of their features."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


def remember(rows, features):
    bank.data[rows] = F.normalize(0.5 * bank[rows] + 0.5 * features.detach(), dim=1)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
images = torch.randn(32, 12)
bank = F.normalize(torch.randn(32, 6), dim=1)
encoder = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 6))
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.05)
for rows in torch.randperm(32).split(8):
    features = F.normalize(encoder(images[rows]), dim=1)
    loss = F.cross_entropy(features @ bank.T / 0.2, rows)
    if variant == "b":
        remember(rows, features)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if variant == "a":
        remember(rows, features)
print("result", loss.item())
