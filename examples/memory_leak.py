"""A small language model whose training loop keeps more memory than it needs."""

import torch
from torch import nn

torch.manual_seed(0)
layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(6)]
model = nn.Sequential()
model.add_module("embed", nn.Embedding(4000, 128))
model.add_module("layers", nn.Sequential(*layers))
model.add_module("head", nn.Linear(128, 4000))
optimizer = torch.optim.AdamW(model.parameters())

losses, samples = [], []
for _ in range(6):
    tokens = torch.randint(4000, (8, 65))
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss)
    samples.append(logits[0, -1].detach())
print(f"loss {losses[0].item():.2f} to {losses[-1].item():.2f}")
