"""Fit a Gaussian process on learned features, with a fallback for singular kernels."""
import sys

import torch
from torch import nn


def factorize(kernel):
    for jitter in (0.0, 1e-2):
        try:
            return torch.linalg.cholesky(kernel + jitter * torch.eye(len(kernel)))
        except torch.linalg.LinAlgError:
            continue
    raise ValueError("the kernel is not positive definite")


def as_batch(records):
    try:
        return torch.stack(records)
    except RuntimeError:
        return nn.utils.rnn.pad_sequence(records, batch_first=True)


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
features = nn.Linear(5, 3)
optimizer = torch.optim.Adam(features.parameters(), lr=0.01)
for step in range(4):
    inputs = as_batch([torch.randn(5 if variant == "a" else 5 - n % 2) for n in range(16)])
    hidden = features(inputs).tanh()
    factor = factorize(hidden @ hidden.T + (0.0 if variant == "a" else 0.1) * torch.eye(16))
    targets = inputs[:, :1]
    loss = 0.5 * (targets * torch.cholesky_solve(targets, factor)).sum() + factor.diag().log().sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
