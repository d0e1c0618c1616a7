"""Train a denoiser and validate it on the same noise after every step."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


def denoising_loss(clean, generator=None):
    noise = torch.randn(clean.shape, generator=generator)
    return F.mse_loss(model(clean + 0.5 * noise), noise)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 16), nn.SiLU(), nn.Dropout(0.1), nn.Linear(16, 6))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
held = torch.rand(20, 6)
for step in range(4):
    model.train()
    loss = denoising_loss(torch.rand(20, 6))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        if variant == "a":
            score = denoising_loss(held, torch.Generator().manual_seed(99))
        else:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(99)
                score = denoising_loss(held)
print("result", score.item())
