"""Trains without an error, but with two bugs that `torchtap check` finds."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    x, labels = torch.randn(16, 4), torch.randint(3, (16,))
    probabilities = model(x).softmax(dim=1)
    loss = F.cross_entropy(probabilities, labels)
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.3f}")
