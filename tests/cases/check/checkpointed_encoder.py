"""Train blocks with dropout under reentrant or non-reentrant checkpointing."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
words, head = nn.Embedding(30, 8), nn.Linear(8, 3)
blocks = nn.ModuleList(
    nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True) for _ in range(2)
)
optimizer = torch.optim.AdamW(nn.ModuleList([words, blocks, head]).parameters(), lr=0.01)
for step in range(3):
    tokens = torch.randint(30, (6, 5))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        hidden = words(tokens)
        for block in blocks:
            hidden = checkpoint(block, hidden, use_reentrant=variant == "a")
        loss = F.cross_entropy(head(hidden.mean(dim=1)), tokens[:, 0] % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
