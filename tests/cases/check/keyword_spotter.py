"""Train a keyword spotter in mixed precision with a limit on each gradient value."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 5))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
scaler = torch.amp.GradScaler("cpu", init_scale=4096.0)
for step in range(4):
    clips, keywords = torch.randn(16, 4, 6), torch.randint(5, (16,))
    with torch.autocast("cpu", dtype=torch.float16):
        loss = F.cross_entropy(model(clips), keywords)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    if variant == "a":
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_value_(model.parameters(), 0.1)
    if variant == "b":
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
print("result", loss.item())
