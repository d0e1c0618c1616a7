"""Predict one view's features from another's, with a momentum or a shared target."""
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
online = nn.Sequential(nn.Linear(10, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 8))
predictor = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))
target = copy.deepcopy(online) if variant == "a" else online
optimizer = torch.optim.SGD([*online.parameters(), *predictor.parameters()], lr=0.1, momentum=0.9)
for step in range(5):
    images = torch.randn(16, 10)
    first, second = (images + 0.2 * torch.randn_like(images) for _ in range(2))
    with torch.no_grad():
        goal = target(second)
    loss = -F.cosine_similarity(predictor(online(first)), goal).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if variant == "a":
        for slow, fast in zip(target.parameters(), online.parameters()):
            slow.data.mul_(0.99).add_(fast.data, alpha=0.01)
print("result", loss.item())
