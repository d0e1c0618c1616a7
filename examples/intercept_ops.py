"""Names the function behind each convolution, and swaps GELU for its tanh approximation."""

import torch
from torch import nn

import torchtap

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.Flatten(2), nn.Conv1d(2, 1, 3))
image = torch.randn(1, 1, 8, 8)


def announce(op, args, kwargs):
    origin = torchtap.origin()
    print(f"{op} from {origin.api} in module {origin.module}, line {origin.line}")
    return op(*args, **kwargs)


with torchtap.intercept(announce, ops=["aten::convolution"]):
    exact = model(image)

with torchtap.override("aten::gelu", lambda original, x: original(x, approximate="tanh")):
    rough = model(image)

print(f"the approximation moves the output by {(exact - rough).abs().max():.1e}")
