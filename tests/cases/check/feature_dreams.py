"""Optimize an input against a fixed network, in pixels or in a latent code."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
judge = nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 4)).eval()
painter = nn.Sequential(nn.Linear(4, 16), nn.Sigmoid()).eval()
canvas = torch.rand(2, 16 if variant == "a" else 4, requires_grad=True)
optimizer = torch.optim.Adam([canvas], lr=0.05)
wanted = torch.tensor([1, 3])
for step in range(6):
    picture = canvas if variant == "a" else painter(canvas)
    jittered = picture + 0.01 * torch.randn_like(picture)
    loss = F.cross_entropy(judge(jittered), wanted) + 0.1 * picture.diff().abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if variant == "a":
        canvas.data.clamp_(0, 1)
print("result", loss.item())
