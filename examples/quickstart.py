"""One training step of a small network: forward, backward and the optimizer.

torchtap run examples/quickstart.py
torchtap show quickstart.ttap
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, labels = torch.randn(3, 4), torch.tensor([0, 1, 1])

loss = nn.functional.cross_entropy(model(inputs), labels)
loss.backward()
optimizer.step()
print(f"loss {loss.item():.4f}")
