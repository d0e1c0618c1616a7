"""Classify bird calls with noise added by two loader workers."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Calls(Dataset):
    def __init__(self):
        self.clips, self.species = torch.randn(32, 12), torch.randint(3, (32,))
        self.generator = torch.Generator().manual_seed(7) if variant == "b" else None

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        noise = torch.randn(12, generator=self.generator)
        return self.clips[index] + 0.2 * noise, self.species[index]


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
calls = Calls()
loader = DataLoader(calls, batch_size=8, num_workers=2, multiprocessing_context="fork")
model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for clips, species in loader:
    loss = F.cross_entropy(model(clips), species)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
