"""Classify leaves with images that grow larger as training goes on."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class LeafNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.pool = nn.AdaptiveMaxPool2d(4) if variant == "a" else nn.MaxPool2d(2)
        self.head = nn.Linear(64, 5)

    def forward(self, images):
        maps = self.pool(self.conv(images).relu())
        features = maps.flatten(1)
        return self.head(features)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = LeafNetwork()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for size in (8, 8, 10, 10):
    images, species = torch.randn(6, 3, size, size), torch.randint(5, (6,))
    loss = F.cross_entropy(model(images), species)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
