"""Train a network with an auxiliary classifier after each block."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
blocks = nn.ModuleList(nn.Sequential(nn.Linear(10, 10), nn.Tanh()) for _ in range(3))
heads = nn.ModuleList(nn.Linear(10, 4) for _ in range(3))
model = nn.ModuleList([blocks, heads])
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    hidden = torch.randn(16, 10)
    labels, losses = hidden[:, :4].argmax(dim=1), []
    for block, head in zip(blocks, heads):
        hidden = block(hidden)
        losses.append(F.cross_entropy(head(hidden), labels))
    auxiliary = torch.stack(losses[:-1]) if variant == "a" else torch.tensor(losses[:-1])
    loss = losses[-1] + 0.3 * auxiliary.mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
