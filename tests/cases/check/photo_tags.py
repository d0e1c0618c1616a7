"""Tag photos with any number of six labels."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
features = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
layers = [features, nn.Linear(24, 6)]
if variant == "b":
    layers.append(nn.Sigmoid())
model = nn.Sequential(*layers)
criterion = nn.BCEWithLogitsLoss(pos_weight=torch.full((6,), 2.0))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    photos = torch.randn(10, 3, 8, 8)
    tags = (torch.rand(10, 6) < 0.3).float()
    scores = model(photos)
    loss = criterion(scores, tags)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
