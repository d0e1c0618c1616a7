"""Predict purchases from item numbers and prices, moved to half precision."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


def prepare(batch):
    if variant == "a":
        return {k: v.half() if v.is_floating_point() else v for k, v in batch.items()}
    return {k: v.half() for k, v in batch.items()}


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
items, head = nn.Embedding(6001, 4), nn.Linear(6, 2)
optimizer = torch.optim.SGD([*items.parameters(), *head.parameters()], lr=0.1)
for step in range(4):
    raw = {"item": torch.randint(6000, (24,)), "prices": torch.rand(24, 2)}
    bought = (raw["prices"][:, 0] < 0.5).long()
    batch = prepare(raw)
    with torch.autocast("cpu", dtype=torch.float16):
        features = torch.cat([items(batch["item"].long()), batch["prices"]], dim=1)
        loss = F.cross_entropy(head(features), bought)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
