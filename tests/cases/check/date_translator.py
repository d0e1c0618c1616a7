"""Train an encoder and a decoder, each with an optimizer of its own."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder = nn.Sequential(nn.Embedding(14, 6), nn.Flatten(), nn.Linear(30, 16), nn.Tanh())
decoder = nn.Sequential(nn.Linear(16, 70), nn.Unflatten(1, (14, 5)))
encoder_optimizer = torch.optim.Adam(encoder.parameters(), lr=0.005)
decoder_optimizer = torch.optim.Adam(decoder.parameters(), lr=0.02)
for step in range(5):
    source = torch.randint(14, (12, 5))
    memory = encoder(source)
    loss = F.cross_entropy(decoder(memory), source.flip(1))
    encoder_optimizer.zero_grad()
    decoder_optimizer.zero_grad()
    loss.backward()
    if variant == "a":
        encoder_optimizer.step()
    decoder_optimizer.step()
print("result", loss.item())
