"""Accumulate gradients over microbatches of unequal size, with a short last window."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(30, 10), nn.Tanh(), nn.Linear(10, 30))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
batches = [torch.randint(30, (4, length)) for length in (5, 8, 6, 9, 4, 7, 6, 5)]
for start in range(0, 8, 3):
    window = batches[start : start + 3]
    count = sum(tokens[:, 1:].numel() for tokens in window)
    for tokens in window:
        logits = model(tokens[:, :-1]).transpose(1, 2)
        loss = F.cross_entropy(logits, tokens[:, 1:], reduction="sum")
        (loss / count if variant == "a" else loss).backward()
    if variant == "b":
        for parameter in model.parameters():
            parameter.grad.div_(count)
    nn.utils.clip_grad_norm_(model.parameters(), 0.3)
    optimizer.step()
    optimizer.zero_grad(set_to_none=variant == "a")
print("result", loss.item())
