"""Model a character stream with truncated backpropagation through time."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
letters, head = nn.Embedding(20, 8), nn.Linear(8, 20)
head.weight = letters.weight
core = (nn.LSTM if variant == "a" else nn.GRU)(8, 8, num_layers=2, dropout=0.1)
model = nn.ModuleList([letters, core, head])
stream, state = torch.randint(20, (21, 4)), None
for start in range(0, 20, 5):
    output, state = core(letters(stream[start : start + 5]), state)
    loss = F.cross_entropy(head(output).flatten(0, 1), stream[start + 1 : start + 6].flatten())
    model.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    for parameter in model.parameters():
        parameter.data.add_(parameter.grad, alpha=-0.5)
    state = tuple(part.detach() for part in state) if variant == "a" else state.detach()
print("result", loss.item())
