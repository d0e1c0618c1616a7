"""Two ports of one model that should agree, and do not.

torchtap run --values -o old.ttap examples/two_ports.py old
torchtap run --values -o new.ttap examples/two_ports.py new
torchtap diff old.ttap new.ttap
"""

import sys

import torch
from torch import nn

new = sys.argv[1] == "new"
torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(8, 8),
    nn.GELU(approximate="tanh" if new else "none"),
    nn.Linear(8, 8),
    nn.LayerNorm(8),
)
x = torch.randn(4, 8)
if new:
    print(f"input mean {x.mean().item():.4f}")
print(f"result {model(x)[0, 0].item():.6f}")
