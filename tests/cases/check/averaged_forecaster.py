"""Train a forecaster and keep a moving average of its weights for serving."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
dtype = torch.float32 if variant == "a" else torch.bfloat16
average = [p.detach().to(dtype, copy=True) for p in model.parameters()]
for step in range(6):
    series = torch.randn(16, 15).cumsum(dim=1)
    loss = F.mse_loss(model(series[:, :12]), series[:, 12:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    with torch.no_grad():
        for kept, parameter in zip(average, model.parameters()):
            kept.lerp_(parameter.to(dtype), 0.001)
with torch.no_grad():
    for kept, parameter in zip(average, model.parameters()):
        parameter.copy_(kept)
    print("result", F.mse_loss(model(series[:, :12]), series[:, 12:]).item())
