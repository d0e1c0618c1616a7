"""Predict clicks with a sigmoid gate and dropout."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(10, 16)
        self.value = nn.Linear(10, 16)
        self.dropout = nn.Dropout(0.2, inplace=variant == "b")
        self.out = nn.Linear(16, 1)

    def forward(self, x):
        gate = self.gate(x).sigmoid()
        gate = self.dropout(gate)
        return self.out(gate * self.value(x)).squeeze(1)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Clicks()
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
for step in range(4):
    visits = torch.randn(16, 10)
    loss = F.binary_cross_entropy_with_logits(model(visits), (visits[:, 0] > 0).float())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
