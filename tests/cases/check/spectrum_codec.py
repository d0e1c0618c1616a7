"""Train a codec in mixed precision with separate optimizers for its two halves."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder, decoder = nn.Sequential(nn.Linear(16, 6), nn.Tanh()), nn.Linear(6, 16)
optimizers = [torch.optim.SGD(half.parameters(), lr=0.1) for half in (encoder, decoder)]
scaler = torch.amp.GradScaler("cpu", init_scale=512.0)
for step in range(4):
    spectra = torch.randn(20, 16)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.mse_loss(decoder(encoder(spectra)).float(), spectra)
    encoder.zero_grad()
    decoder.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizers[0])
    if variant == "a":
        scaler.unscale_(optimizers[1])
    nn.utils.clip_grad_norm_(encoder.parameters(), 0.25)
    nn.utils.clip_grad_norm_(decoder.parameters(), 0.25)
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
print("result", loss.item())
