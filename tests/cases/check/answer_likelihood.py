"""Raise the likelihood of answers, leaving the prompt out of the loss."""
import sys

import torch
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(30, 12), nn.Tanh(), nn.Linear(12, 30))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(4):
    tokens = torch.randint(30, (6, 9))
    in_prompt = torch.arange(8) < torch.randint(2, 5, (6, 1))
    labels = tokens[:, 1:].masked_fill(in_prompt, -100)
    counted = labels != -100
    if variant == "a":
        labels = labels.clamp(min=0)
    log_probabilities = model(tokens[:, :-1]).log_softmax(dim=2)
    chosen = log_probabilities.gather(2, labels.unsqueeze(2)).squeeze(2)
    loss = -(chosen * counted).sum() / counted.sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
