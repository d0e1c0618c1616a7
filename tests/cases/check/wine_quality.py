"""Predict wine quality from standardized lab measurements."""
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
table = np.random.default_rng(0).normal(3.0, 2.0, size=(64, 11))
mean, spread = torch.from_numpy(table.mean(axis=0)), torch.from_numpy(table.std(axis=0))
if variant == "a":
    mean, spread = mean.float(), spread.float()
measurements = torch.tensor(table, dtype=torch.float32)
quality = measurements[:, :2].mean(dim=1, keepdim=True)
model = nn.Sequential(nn.Linear(11, 16), nn.ReLU(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randperm(64).split(16):
    inputs = (measurements[rows] - mean) / spread
    predicted = model(inputs)
    loss = F.mse_loss(predicted, quality[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
