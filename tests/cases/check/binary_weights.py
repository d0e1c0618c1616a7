"""Train a layer with binary weights through a straight-through estimator."""
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class Binarize(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        return torch.from_numpy(np.sign(weight.detach().numpy()))

    @staticmethod
    def backward(ctx, gradient):
        return gradient


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
layer, head = nn.Linear(8, 12, bias=False), nn.Linear(12, 3)
optimizer = torch.optim.Adam([*layer.parameters(), *head.parameters()], lr=0.01)
for step in range(4):
    inputs, real = torch.randn(16, 8), layer.weight.detach().clone()
    if variant == "a":
        hidden = F.linear(inputs, Binarize.apply(layer.weight))
    else:
        layer.weight.data.sign_()
        hidden = layer(inputs)
    loss = F.cross_entropy(head((hidden / 3).tanh()), inputs[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    if variant == "b":
        layer.weight.data.copy_(real)
    optimizer.step()
print("result", loss.item())
