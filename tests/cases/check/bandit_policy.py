"""Learn a contextual bandit policy with REINFORCE."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 4), nn.Softmax(dim=1))
optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
for step in range(5):
    contexts = torch.randn(32, 6)
    preferences = policy(contexts)
    if variant == "a":
        choice = torch.distributions.Categorical(probs=preferences)
    else:
        choice = torch.distributions.Categorical(logits=preferences)
    arms = choice.sample()
    rewards = (arms == contexts[:, :4].argmax(dim=1)).float()
    loss = -(choice.log_prob(arms) * (rewards - rewards.mean())).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
