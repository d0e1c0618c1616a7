"""Classify protein fragments with one attention layer, then evaluate."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.residues = nn.Embedding(20, 8)
        self.qkv = nn.Linear(8, 24, bias=False)
        self.out = nn.Linear(8, 3)

    def forward(self, residues):
        q, k, v = self.qkv(self.residues(residues)).unsqueeze(1).chunk(3, dim=3)
        rate = 0.2 if self.training or variant == "b" else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=rate)
        return self.out(mixed.mean(dim=(1, 2)))


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = Attention()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    residues = torch.randint(20, (10, 7))
    loss = F.cross_entropy(model(residues), residues[:, 0] % 3)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
model.eval()
with torch.inference_mode():
    residues = torch.randint(20, (10, 7))
    logits = model(residues)
    print("result", F.cross_entropy(logits, residues[:, 0] % 3).item())
