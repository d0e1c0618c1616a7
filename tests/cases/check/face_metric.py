"""Learn face embeddings with a supervised contrastive or a hardest-triplet loss."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
people, own = torch.arange(12) // 3, torch.eye(12, dtype=torch.bool)
same = people[:, None] == people
for step in range(4):
    faces = torch.randn(4, 10)[people] + 0.7 * torch.randn(12, 10)
    codes = F.normalize(model(faces), dim=1)
    if variant == "a":
        scores = (codes @ codes.T / 0.2).masked_fill(own, float("-inf"))
        scores = scores - scores.amax(dim=1, keepdim=True).detach()
        loss = -scores.log_softmax(dim=1)[same & ~own].mean()
    else:
        distances = (codes[:, None] - codes).square().sum(dim=2)
        farthest, nearest = (distances * same).amax(dim=1), (distances + 9 * same).amin(dim=1)
        loss = (farthest - nearest + 0.3).relu().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
