"""Learn action values with a target network that is copied or blended."""
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
online = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
target = copy.deepcopy(online).eval()
optimizer = torch.optim.Adam(online.parameters(), lr=0.01)
for step in range(6):
    states, actions, rewards = torch.randn(16, 4), torch.randint(3, (16, 1)), torch.randn(16, 1)
    following = states + 0.1 * (actions - 1)
    best = online(following).argmax(dim=1, keepdim=True)
    goal = rewards + 0.9 * target(following).gather(1, best).detach()
    loss = F.smooth_l1_loss(online(states).gather(1, actions), goal)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if variant == "a" and step % 3 == 2:
        target.load_state_dict(online.state_dict())
    if variant == "b":
        with torch.no_grad():
            for slow, fast in zip(target.parameters(), online.parameters()):
                slow.lerp_(fast, 0.005)
print("result", loss.item())
