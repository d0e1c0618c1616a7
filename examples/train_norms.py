"""A few steps of training with gradient clipping, a frozen layer and one bad batch.

torchtap run --values examples/train_norms.py
torchtap stats train_norms.ttap --by parameter
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8).requires_grad_(False), nn.ReLU(), nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(12, 16, 4)
inputs[7] *= 10

for batch in inputs:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(batch), batch[:, :1])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 2.0)
    optimizer.step()
    print(f"loss {loss.item():.4f}")
