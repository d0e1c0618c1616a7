"""Predict loudness from an embedding of quantized pitch."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Prosody(nn.Module):
    def __init__(self, buckets):
        super().__init__()
        edges = buckets - 1 if variant == "a" else buckets
        self.register_buffer("edges", torch.linspace(80, 400, edges))
        self.table = nn.Embedding(buckets, 8)
        self.out = nn.Linear(8, 1)

    def forward(self, pitch):
        bucket = torch.bucketize(pitch, self.edges)
        bucket = bucket.flatten()
        return self.out(self.table(bucket)).view_as(pitch)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Prosody(buckets=8)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for highest in (250, 320, 480, 300):
    pitch = 60 + torch.rand(4, 10) * (highest - 60)
    loss = F.mse_loss(model(pitch), pitch / 400)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
