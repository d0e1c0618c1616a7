"""Train on a fixed synthetic data set whose items are made from their index."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Curves(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(1000 + index)
        curve = torch.randn(10, generator=generator).cumsum(dim=0)
        return curve[:8] + 0.05 * torch.randn(8), curve[8:]


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
workers = {} if variant == "a" else {"num_workers": 2, "multiprocessing_context": "fork"}
loader = DataLoader(Curves(), batch_size=8, shuffle=True, **workers)
model = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(3):
    for past, future in loader:
        loss = F.mse_loss(model(past), future)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", loss.item())
