"""Train checkpointed blocks that scale their activations by random noise."""
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.generator = torch.Generator().manual_seed(seed) if variant == "b" else None

    def forward(self, x):
        hidden = self.up(x).tanh()
        noise = torch.randn(hidden.shape, generator=self.generator)
        return x + self.down(hidden * (1 + 0.3 * noise))


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
blocks = nn.ModuleList(Block(seed) for seed in (11, 12))
optimizer = torch.optim.SGD(blocks.parameters(), lr=0.05)
for step in range(3):
    hidden = inputs = torch.randn(12, 8)
    for block in blocks:
        hidden = checkpoint(block, hidden, use_reentrant=False)
    loss = F.mse_loss(hidden, inputs.roll(1, dims=1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
