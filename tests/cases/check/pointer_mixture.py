"""Classify with a mixture of softmaxes, or with attention over class prototypes."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
gate, heads = nn.Linear(8, 3), nn.Linear(8, 15)
prototypes = nn.Parameter(torch.randn(3, 5))
trained = [*gate.parameters(), *(heads.parameters() if variant == "a" else [prototypes])]
optimizer = torch.optim.Adam(trained, lr=0.02)
for step in range(4):
    inputs = torch.randn(12, 8)
    labels = inputs[:, :5].argmax(dim=1)
    weights = gate(inputs).softmax(dim=1)
    if variant == "a":
        mixture = (weights[:, :, None] * heads(inputs).view(12, 3, 5).softmax(dim=2)).sum(dim=1)
        loss = F.cross_entropy(mixture.log(), labels)
    else:
        loss = F.cross_entropy(weights @ prototypes, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
