"""Train a vector-quantized autoencoder with a learned or a moving-average codebook."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder, decoder = nn.Linear(10, 4), nn.Linear(4, 10)
codebook = nn.Parameter(torch.randn(6, 4), requires_grad=variant == "a")
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters(), codebook], lr=0.01)
for step in range(4):
    frames = torch.randn(20, 10)
    latent = encoder(frames)
    nearest = torch.cdist(latent, codebook).argmin(dim=1)
    codes = codebook[nearest]
    passed = latent + (codes - latent).detach()
    loss = F.mse_loss(decoder(passed), frames) + 0.25 * F.mse_loss(latent, codes.detach())
    if variant == "a":
        loss = loss + F.mse_loss(codes, latent.detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if variant == "b":
        for code in nearest.unique():
            codebook.data[code].lerp_(latent.detach()[nearest == code].mean(dim=0), 0.1)
print("result", loss.item())
