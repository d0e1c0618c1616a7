"""Predict loan defaults, validating between epochs."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
hidden = [nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3)]
model = nn.Sequential(*hidden, nn.Linear(16, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
held = torch.randn(20, 8)
model.train()
for epoch in range(3):
    if variant == "a":
        model.train()
    for loans in torch.randn(2, 16, 8):
        loss = F.cross_entropy(model(loans), (loans[:, 0] > 0).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print("validation", F.cross_entropy(model(held), (held[:, 0] > 0).long()).item())
