"""Predict the mean and the spread of delivery times."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
pace = torch.rand(5, 1)
for step in range(4):
    orders = torch.rand(18, 5)
    times = orders @ pace + 0.1 * torch.randn(18, 1)
    output = model(orders)
    mean, spread = output.chunk(2, dim=1) if variant == "a" else output.unbind(dim=1)
    forecast = torch.distributions.Normal(mean, F.softplus(spread) + 0.01)
    likelihood = forecast.log_prob(times)
    loss = -likelihood.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
