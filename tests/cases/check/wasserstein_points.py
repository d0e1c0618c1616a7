"""Train a Wasserstein GAN with two critic steps and a penalty or weight clipping."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(3, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, 2))
critic = nn.Sequential(nn.Linear(2, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
generator_optimizer = torch.optim.RMSprop(generator.parameters(), lr=0.002)
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=0.002)
for step in range(3):
    for _ in range(2):
        real = torch.randn(16, 2) + 2
        with torch.no_grad():
            fake = generator(torch.randn(16, 3))
        loss = critic(fake).mean() - critic(real).mean()
        if variant == "a":
            between = torch.lerp(real, fake, torch.rand(16, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            loss = loss + 10 * (slope.norm(dim=1) - 1).square().mean()
        critic_optimizer.zero_grad()
        loss.backward()
        critic_optimizer.step()
        if variant == "b":
            for parameter in critic.parameters():
                parameter.data.clamp_(-0.3, 0.3)
    generator_loss = -critic(generator(torch.randn(16, 3))).mean()
    generator_optimizer.zero_grad()
    generator_loss.backward()
    generator_optimizer.step()
print("result", loss.item(), generator_loss.item())
