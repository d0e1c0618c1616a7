"""Sum the losses of two microbatches that are read into a staging array."""
import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
archive = np.random.default_rng(0).normal(size=(4, 2, 10, 6)).astype(np.float32)
staging = np.empty((10, 6), dtype=np.float32)
model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for chunks in archive:
    loss = 0
    for chunk in chunks:
        staging[:] = chunk
        inputs = torch.tensor(staging) if variant == "a" else torch.from_numpy(staging)
        loss = loss + F.cross_entropy(model(inputs), inputs[:, :3].argmax(dim=1)) / 2
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
