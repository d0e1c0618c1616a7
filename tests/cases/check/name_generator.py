"""Train a character model and print a reproducible sample after each step."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


@torch.no_grad()
def preview():
    model.eval()
    with torch.random.fork_rng(devices=[], enabled=variant == "a"):
        torch.manual_seed(5)
        letters = torch.multinomial(model(torch.arange(4)).softmax(dim=1), 1)
    model.train()
    return letters.flatten().tolist()


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
text = torch.randint(26, (200,))
model = nn.Sequential(nn.Embedding(26, 12), nn.Dropout(0.2), nn.Linear(12, 26))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for step in range(5):
    rows = torch.randint(199, (24,))
    loss = F.cross_entropy(model(text[rows]), text[rows + 1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("step", step, rows[:2].tolist(), preview())
