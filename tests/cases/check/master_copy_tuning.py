"""Tune a low-precision model through float32 master weights and a fixed loss scale."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
dtype, scale = (torch.bfloat16, 1.0) if variant == "a" else (torch.float16, 256.0)
model = nn.Sequential(nn.Linear(10, 16), nn.GELU(), nn.Linear(16, 3)).to(dtype)
masters = [p.detach().float().requires_grad_() for p in model.parameters()]
optimizer = torch.optim.AdamW(masters, lr=1e-5)
for step in range(5):
    inputs, labels = torch.randn(16, 10).to(dtype), torch.randint(3, (16,))
    loss = F.cross_entropy(model(inputs).float(), labels)
    model.zero_grad()
    (loss * scale).backward()
    for master, parameter in zip(masters, model.parameters()):
        master.grad = parameter.grad.float() / scale
    nn.utils.clip_grad_norm_(masters, 0.25)
    optimizer.step()
    with torch.no_grad():
        for master, parameter in zip(masters, model.parameters()):
            parameter.copy_(master)
print("result", loss.item())
