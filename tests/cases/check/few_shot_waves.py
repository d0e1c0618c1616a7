"""Meta-learn an initialization for sine waves with MAML or Reptile."""
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for task in range(3):
    x = torch.rand(2, 8, 1) * 6
    y = (x + torch.rand(()) * 3).sin()
    optimizer.zero_grad()
    if variant == "a":
        weights = dict(model.named_parameters())
        inner = F.mse_loss(model(x[0]), y[0])
        slopes = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
        fast = {name: w - 0.05 * slope for (name, w), slope in zip(weights.items(), slopes)}
        loss = F.mse_loss(functional_call(model, fast, x[1]), y[1])
        loss.backward()
    else:
        learner = copy.deepcopy(model)
        inner_optimizer = torch.optim.SGD(learner.parameters(), lr=0.05)
        for inputs, targets in zip(x, y):
            loss = F.mse_loss(learner(inputs), targets)
            inner_optimizer.zero_grad()
            loss.backward()
            inner_optimizer.step()
        for slow, adapted in zip(model.parameters(), learner.parameters()):
            slow.grad = (slow - adapted).detach()
    optimizer.step()
print("result", loss.item())
