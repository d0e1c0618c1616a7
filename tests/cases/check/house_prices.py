"""Predict house prices from tabular features."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(7, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
features = torch.randn(80, 7)
prices = features @ torch.randn(7) + 0.1 * torch.randn(80)
for batch, price in zip(features.split(20), prices.split(20)):
    predicted = model(batch)
    if variant == "a":
        predicted = predicted.squeeze(1)
    error = predicted - price
    loss = error.square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
