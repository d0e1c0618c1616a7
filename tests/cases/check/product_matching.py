"""Match product photos to titles with a learned temperature."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
towers = nn.ModuleDict({"photo": nn.Linear(12, 8), "title": nn.Linear(10, 8)})
log_scale = nn.Parameter(torch.tensor(2.0))
optimizer = torch.optim.SGD([*towers.parameters(), log_scale], lr=0.02)
for step in range(5):
    photos = torch.randn(16, 12)
    titles = photos[:, :10] + 0.1 * torch.randn(16, 10)
    left = F.normalize(towers["photo"](photos), dim=1)
    right = F.normalize(towers["title"](titles), dim=1)
    loss = F.cross_entropy(left @ right.T * log_scale.exp(), torch.arange(16))
    if variant == "a":
        optimizer.zero_grad()
    else:
        towers.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
