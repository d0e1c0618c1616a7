"""Label each pixel of a road scene."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU())
        self.classes = nn.Conv2d(8, 4, 1)

    def forward(self, images):
        scores = self.classes(self.body(images))
        return scores if variant == "a" else scores.softmax(dim=1)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Segmenter()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    images, masks = torch.randn(3, 3, 6, 6), torch.randint(4, (3, 6, 6))
    pixels = model(images).permute(0, 2, 3, 1).reshape(-1, 4)
    loss = F.cross_entropy(pixels, masks.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
