"""Fine-tune a sentence encoder and a pair classifier end to end."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 10)
        self.mix = nn.Linear(10, 10)

    def forward(self, tokens):
        return self.mix(self.words(tokens)).tanh().mean(dim=1)

    def encode(self, tokens):
        with torch.no_grad():
            return self(tokens)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
encoder, head = Encoder(), nn.Linear(20, 3)
optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=0.01)
embed = encoder if variant == "a" else encoder.encode
for step in range(4):
    premises, hypotheses = torch.randint(40, (2, 12, 6))
    pair = torch.cat([embed(premises), embed(hypotheses)], dim=1)
    loss = F.cross_entropy(head(pair), torch.randint(3, (12,)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
