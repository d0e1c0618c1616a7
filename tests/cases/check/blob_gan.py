"""Train a generator to imitate a shifted Gaussian blob."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 2))
discriminator = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1), nn.Sigmoid())
g_optimizer = torch.optim.Adam(generator.parameters(), lr=0.01)
d_optimizer = torch.optim.Adam(discriminator.parameters(), lr=0.01)
criterion = nn.BCELoss()
ones, zeros = torch.ones(20, 1), torch.zeros(20, 1)
for step in range(4):
    real = 0.5 * torch.randn(20, 2) + 2
    fake = generator(torch.randn(20, 3))
    discriminator.zero_grad(set_to_none=variant == "a")
    criterion(discriminator(real), ones).backward()
    shown = fake.detach() if variant == "a" else fake
    criterion(discriminator(shown), zeros).backward(retain_graph=variant == "b")
    d_optimizer.step()
    generator.zero_grad(set_to_none=variant == "a")
    loss = criterion(discriminator(fake), ones)
    loss.backward()
    g_optimizer.step()
print("result", loss.item())
