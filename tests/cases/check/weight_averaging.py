"""Average weights and refit the batch-norm statistics, or adapt them to a new site."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, 2))
averaged = torch.optim.swa_utils.AveragedModel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = torch.randn(5, 16, 6)
for inputs in batches:
    loss = F.cross_entropy(model(inputs), (inputs[:, 0] > 0).long())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    averaged.update_parameters(model)
shift = 0.0 if variant == "a" else 1.5
calibration = batches if variant == "a" else torch.randn(3, 16, 6) + shift
torch.optim.swa_utils.update_bn(list(calibration), averaged)
averaged.eval()
with torch.no_grad():
    held = torch.randn(20, 6)
    print("result", F.cross_entropy(averaged(held + shift), (held[:, 0] > 0).long()).item())
