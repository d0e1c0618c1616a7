"""Fit a dynamics model by rolling it out over several time steps."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
dynamics = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(dynamics.parameters(), lr=0.01)
for step in range(4):
    angles = torch.rand(10, 1) * 6 + torch.arange(5) * 0.1
    observed = torch.stack([angles.sin(), angles.cos()], dim=2)
    trajectory = torch.zeros(10, 5, 2)
    trajectory[:, 0] = observed[:, 0]
    for time in range(1, 5):
        state = trajectory[:, time - 1]
        if variant == "a":
            state = state.clone()
        trajectory[:, time] = state + 0.1 * dynamics(state)
    loss = F.mse_loss(trajectory, observed)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
