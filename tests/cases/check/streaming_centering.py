"""Train a checkpointed layer that centres its input with a running mean."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(8))
        self.body = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 2))

    def observe(self, x):
        self.centre.lerp_(x.mean(dim=0), 0.3)

    def segment(self, x):
        if variant == "b":
            self.observe(x)
        return self.body(x - self.centre)

    def forward(self, x):
        if variant == "a":
            self.observe(x)
        return checkpoint(self.segment, x, use_reentrant=False)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Centred()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    signals = 2 + torch.randn(16, 8)
    loss = F.cross_entropy(model(signals), (signals[:, 0] > 2).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
