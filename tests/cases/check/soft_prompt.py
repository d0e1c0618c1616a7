"""Tune a soft prompt for a frozen half-precision language model."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
words = nn.Embedding(40, 16).half().requires_grad_(False)
body = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)).half().requires_grad_(False)
initial = words.weight[:4].clone()
prompt = nn.Parameter(initial.float() if variant == "a" else initial)
optimizer = torch.optim.SGD([prompt], lr=0.005)
for step in range(6):
    tokens, labels = torch.randint(40, (12, 6)), torch.randint(4, (12,))
    prefix = prompt.half().expand(12, -1, -1)
    sequence = torch.cat([prefix, words(tokens)], dim=1)
    logits = body(sequence).mean(dim=1)
    loss = F.cross_entropy(logits.float(), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
