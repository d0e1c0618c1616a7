"""Solve a boundary value problem with a small network and L-BFGS."""
import sys

import torch
from torch import nn


def closure():
    optimizer.zero_grad()
    points = grid.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(points).sum(), points, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), points, create_graph=True)
    loss = (curvature + grid.sin()).square().mean() + model(ends).square().mean()
    loss.backward()
    return loss


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
grid, ends = torch.linspace(0, torch.pi, 16)[:, None], torch.tensor([[0.0], [torch.pi]])
model = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
options = {"lr": 0.1} if variant == "a" else {"line_search_fn": "strong_wolfe"}
optimizer = torch.optim.LBFGS(model.parameters(), max_iter=4, **options)
for step in range(3):
    loss = optimizer.step(closure)
print("result", loss.item())
