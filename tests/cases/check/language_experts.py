"""Route tokens to experts, some of which see no token."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
router, head = nn.Linear(8, 8), nn.Linear(8, 3)
experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(8))
optimizer = torch.optim.AdamW(nn.ModuleList([router, experts, head]).parameters(), lr=0.01)
for step in range(4):
    tokens = torch.randn(3, 8)
    top, chosen = router(tokens).softmax(dim=1).topk(2, dim=1)
    gates = top / top.sum(dim=1, keepdim=True)
    mixed = torch.zeros_like(tokens)
    for number, expert in enumerate(experts):
        rows, slots = torch.where(chosen == number)
        if len(rows) or variant == "b":
            mixed.index_add_(0, rows, gates[rows, slots, None] * expert(tokens[rows]).tanh())
    loss = F.cross_entropy(head(mixed), tokens[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
