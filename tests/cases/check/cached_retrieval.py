"""Train a retriever on a large batch in chunks, by caching gradients or directly."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Dropout(0.1), nn.Linear(12, 6))
optimizer = torch.optim.Adam(encoder.parameters(), lr=0.01)
for step in range(3):
    queries = torch.randn(10, 8)
    chunks = [queries, queries + 0.2 * torch.randn(10, 8)]
    with torch.random.fork_rng(devices=[], enabled=variant == "a"):
        with torch.set_grad_enabled(variant == "b"):
            codes = [encoder(chunk) for chunk in chunks]
    left, right = (code.requires_grad_() for code in codes)
    loss = F.cross_entropy(left @ right.T, torch.arange(10))
    optimizer.zero_grad()
    loss.backward()
    if variant == "a":
        for chunk, code in zip(chunks, codes):
            encoder(chunk).backward(code.grad)
    optimizer.step()
print("result", loss.item())
