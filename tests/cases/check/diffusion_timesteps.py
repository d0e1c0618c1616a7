"""Train a bfloat16 noise predictor with sinusoidal timestep features."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


def time_features(steps, dtype):
    steps = steps.float() if variant == "a" else steps.to(dtype)
    angles = steps[:, None] * torch.logspace(0, -3, 4)
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(14, 24), nn.SiLU(), nn.Linear(24, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
kept = (1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(dim=0)
for step in range(4):
    clean, noise, steps = torch.rand(32, 6), torch.randn(32, 6), torch.randint(1000, (32,))
    level = kept[steps, None]
    noisy = (level.sqrt() * clean + (1 - level).sqrt() * noise).bfloat16()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        predicted = model(torch.cat([noisy, time_features(steps, noisy.dtype)], dim=1))
    loss = F.mse_loss(predicted.float(), noise)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
