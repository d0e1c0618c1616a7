"""The program of tests/golden/vN-memory.ttap, by `torchtap run --memory`."""

import contextlib

import torch

import torchtap

layer, kept = torch.nn.Linear(16, 16), [torch.frombuffer(bytearray(64), dtype=torch.float32)]
for _ in range(4):
    output = layer(kept[0].expand(32, 16))
    kept += [output[0].detach(), output.sum()]
    kept[-1].backward()
    torchtap.step()
with contextlib.suppress(RuntimeError):
    torch.empty(2**60, dtype=torch.uint8)
