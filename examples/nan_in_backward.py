"""The loss is finite, and yet the weights turn to NaN.

torchtap run --values examples/nan_in_backward.py
torchtap nan nan_in_backward.ttap
"""

import torch
from torch import nn


class Length(nn.Module):
    def forward(self, x):
        return x.square().sum(dim=1).sqrt()


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 3, bias=False), Length())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = torch.randn(4, 8, 4)
batches[2, 5] = 0  # A row of padding.

for batch in batches:
    loss = model(batch).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"loss {loss.item():.4f}")
