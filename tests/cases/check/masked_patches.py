"""Reconstruct patches that a loader worker masks at random."""
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


def seed_worker(worker):
    torch.manual_seed(torch.initial_seed() % 2**32 if variant == "a" else 42 + worker)


def mask_batch(samples):
    patches = torch.stack(samples)
    return patches, torch.rand(patches.shape) < 0.4


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
data = list(torch.randn(24, 3) @ torch.randn(3, 16))
workers = {"num_workers": 1, "worker_init_fn": seed_worker, "multiprocessing_context": "fork"}
loader = DataLoader(data, batch_size=12, collate_fn=mask_batch, **workers)
model = nn.Sequential(nn.Linear(16, 12), nn.GELU(), nn.Linear(12, 16))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for patches, hidden in loader:
        loss = (model(patches.masked_fill(hidden, 0)) - patches)[hidden].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", loss.item())
