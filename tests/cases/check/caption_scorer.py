"""Score captions against a learned summary token."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Scorer(nn.Module):
    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size
        self.summary = nn.Parameter(torch.randn(1, 1, 8))
        self.words = nn.Embedding(40, 8)
        self.out = nn.Linear(8, 2)

    def forward(self, tokens):
        count = len(tokens) if variant == "a" else self.batch_size
        summary = self.summary.expand(count, -1, -1)
        hidden = torch.cat([summary, self.words(tokens)], dim=1)
        return self.out(F.scaled_dot_product_attention(hidden, hidden, hidden)[:, 0])


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
captions = TensorDataset(torch.randint(40, (29, 6)), torch.randint(2, (29,)))
model = Scorer(batch_size=8)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for tokens, labels in DataLoader(captions, batch_size=8, shuffle=True):
    loss = F.cross_entropy(model(tokens), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
