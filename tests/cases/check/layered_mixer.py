"""Train a stack of residual layers, checkpointing each one."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
stem, head = nn.Linear(6, 10), nn.Linear(10, 3)
layers = nn.ModuleList(nn.Sequential(nn.Linear(10, 10), nn.Tanh()) for _ in range(3))
optimizer = torch.optim.SGD(nn.ModuleList([stem, layers, head]).parameters(), lr=0.1)
for step in range(3):
    inputs = torch.randn(12, 6)
    hidden = stem(inputs)
    for layer in layers:
        if variant == "a":
            hidden = checkpoint(lambda x, f=layer: x + f(x), hidden, use_reentrant=False)
        else:
            hidden = checkpoint(lambda x: x + layer(x), hidden, use_reentrant=False)
    loss = F.cross_entropy(head(hidden), inputs[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item(), stem.weight.sum().item())
