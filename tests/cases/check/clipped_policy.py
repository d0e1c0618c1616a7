"""Improve a policy with several PPO epochs over each batch of sampled actions."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
actor, critic = nn.Linear(5, 3), nn.Linear(5, 1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.02)
for rollout in range(2):
    states = torch.randn(24, 5)
    with torch.no_grad():
        old = actor(states).log_softmax(dim=1)
        actions = torch.multinomial(old.exp(), 1)
        rewards = states.gather(1, actions)
        advantages = rewards - critic(states)
    if variant == "b":
        advantages = (advantages - advantages.mean().item()) / advantages.std().item()
    for epoch in range(3):
        ratio = (actor(states).log_softmax(dim=1) - old).gather(1, actions).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
        loss = F.mse_loss(critic(states), rewards) - gain.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", loss.item())
