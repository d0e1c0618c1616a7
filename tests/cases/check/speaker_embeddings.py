"""Learn unit-length speaker embeddings with a cosine classifier."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Speaker(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 8))
        self.centres = nn.Parameter(torch.randn(6, 8))

    def forward(self, frames):
        voice = self.encoder(frames).mean(dim=1)
        length = voice.norm(dim=1, keepdim=True)
        if variant == "a":
            voice = voice / length
        else:
            voice /= length
        return 10 * voice @ F.normalize(self.centres, dim=1).T


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Speaker()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    frames, speakers = torch.randn(12, 5, 20), torch.randint(6, (12,))
    loss = F.cross_entropy(model(frames), speakers)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
