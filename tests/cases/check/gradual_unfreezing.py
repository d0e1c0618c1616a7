"""Train a head first, then unfreeze the backbone and train both."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
backbone = nn.Sequential(nn.Linear(10, 16), nn.Tanh()).requires_grad_(False)
head = nn.Linear(16, 3)
model = nn.Sequential(backbone, head)
optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.01)
for step in range(7):
    if step == 2:
        backbone.requires_grad_(True)
        if variant == "a":
            optimizer.add_param_group({"params": backbone.parameters(), "lr": 0.001})
    inputs = torch.randn(16, 10)
    loss = F.cross_entropy(model(inputs), inputs[:, :3].argmax(dim=1))
    model.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
