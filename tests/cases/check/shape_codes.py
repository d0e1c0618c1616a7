"""Train an autoencoder whose code is drawn from a Gaussian of fixed width."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 4))
decoder = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 12))
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
basis = torch.randn(3, 12)
for step in range(4):
    outlines = torch.randn(20, 3) @ basis
    posterior = torch.distributions.Normal(encoder(outlines), 0.1)
    if variant == "a":
        code = posterior.rsample()
    else:
        code = posterior.sample()
    loss = F.mse_loss(decoder(code), outlines)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
