"""A float16 model whose norm overflows, for `run --check-precision` and `run --upcast`."""

import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        return x * x.pow(2).mean(-1, keepdim=True).rsqrt()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(4, 16)
        self.norm = Norm()

    def forward(self, x):
        return self.norm(self.embed(x))


torch.manual_seed(0)
output = Model().half()(torch.full((2, 4), 500.0, dtype=torch.float16))
print(f"root mean square {output.float().square().mean().sqrt():.2f}")
