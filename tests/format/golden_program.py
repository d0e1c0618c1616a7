"""The program of the traces in tests/golden. Each stands for a released format, and never changes.

A new version adds vN.ttap, by `torchtap run --values --stacks --inner --capture log`, with what
`show --json` and `show --level all --plain` then print as vN.jsonl and vN.txt.
"""

import os
import threading

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 2), nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), foreach=True)
for offset in (5, -5):
    with torch.profiler.record_function("forward \u4e2d"), torch.autocast("cpu"):
        loss = (model(torch.ones(2, 3)).float() + offset).log().sum()
    loss.backward()
    optimizer.step()

thread = threading.Thread(target=lambda: torch.ones(2, dtype=torch.complex64).conj()[1:].mul(2j))
thread.start()
thread.join()
if os.fork() == 0:
    torch.eye(2).to_sparse().div(2, rounding_mode="floor")
    os._exit(0)
os.wait()
torch.ones(2) @ torch.ones(3)
