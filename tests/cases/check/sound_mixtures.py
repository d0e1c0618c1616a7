"""Fit a mixture of one-dimensional Gaussians, or match samples with a kernel loss."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
means, log_widths = nn.Parameter(torch.randn(8)), nn.Parameter(torch.zeros(8))
optimizer = torch.optim.Adam([means, log_widths], lr=0.05)
for step in range(5):
    levels = torch.randn(8, 1) + 3 * torch.randint(2, (8, 1))
    if variant == "a":
        scaled = (levels - means) / log_widths.exp()
        loss = -(-0.5 * scaled.square() - log_widths).logsumexp(dim=1).mean()
    else:
        drawn = means + log_widths.exp() * torch.randn(8)
        across = (-(levels - drawn).square()).exp().mean()
        within = (-(drawn[:, None] - drawn).square()).exp().mean()
        loss = within - 2 * across
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
