"""Classify table rows with a configurable number of hidden layers."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Tabular(nn.Module):
    def __init__(self, widths):
        super().__init__()
        layers = [nn.Linear(a, b) for a, b in zip(widths, widths[1:])]
        self.layers = nn.ModuleList(layers) if variant == "a" else layers
        self.out = nn.Linear(widths[-1], 3)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu()
        return self.out(x)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Tabular([9, 16, 12])
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    rows = torch.randn(20, 9)
    loss = F.cross_entropy(model(rows), rows[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
