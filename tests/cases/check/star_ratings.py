"""Classify reviews into one to five stars."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


def collate(records):
    words = torch.tensor([record["words"] for record in records])
    stars = torch.tensor([record["stars"] for record in records])
    return words, stars - 1 if variant == "a" else stars


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
reviews = [
    {"words": torch.randint(50, (7,)).tolist(), "stars": 1 + number // 7} for number in range(32)
]
model = nn.Sequential(nn.EmbeddingBag(50, 12), nn.Tanh(), nn.Linear(12, 5))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for words, classes in DataLoader(reviews, batch_size=8, collate_fn=collate):
    loss = F.cross_entropy(model(words), classes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
