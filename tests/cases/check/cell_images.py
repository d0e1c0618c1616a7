"""Classify cell images and validate after each epoch."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def validate():
    if variant == "a":
        model.eval()
    logits = model(held_images)
    return F.cross_entropy(logits, held_labels).item()


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
stem = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU()]
model = nn.Sequential(*stem, nn.Flatten(), nn.Linear(64, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
held_images, held_labels = torch.randn(12, 1, 6, 6), torch.randint(3, (12,))
for epoch in range(2):
    model.train()
    for step in range(3):
        loss = F.cross_entropy(model(torch.randn(8, 1, 6, 6)), torch.randint(3, (8,)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("validation", validate())
