"""Train with a loss scaler that overflows at first, or clip at a scaled limit."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20 if variant == "a" else 1024.0)
for step in range(8):
    inputs = torch.randn(16, 10)
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(inputs), inputs[:, :3].argmax(dim=1))
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    if variant == "a":
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    else:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5 * scaler.get_scale())
    scaler.step(optimizer)
    scaler.update()
print("result", loss.item(), scaler.get_scale())
