"""Learn action values from replayed transitions."""
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
online = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
frozen = copy.deepcopy(online).requires_grad_(False)
optimizer = torch.optim.Adam(online.parameters(), lr=0.01)
for step in range(4):
    states, actions = torch.randn(24, 4), torch.randint(3, (24, 1))
    following, rewards = states + 0.1 * (actions - 1), torch.randn(24)
    targets = rewards + 0.9 * frozen(following).amax(dim=1)
    chosen = online(states).gather(1, actions)
    if variant == "a":
        chosen = chosen.squeeze(1)
    loss = F.smooth_l1_loss(chosen, targets)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
