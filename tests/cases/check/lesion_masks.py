"""Segment lesions with a Dice term beside a focal or a cross-entropy term."""
import sys

import torch
import torch.nn.functional as F
from torch import nn

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(4, 1, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    scans = torch.randint(256, (4, 1, 6, 6), dtype=torch.uint8)
    masks = (scans > 180).float()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(scans.bfloat16() / 255).float()
    chance = logits.sigmoid()
    dice = 1 - 2 * (chance * masks).sum() / (chance.sum() + masks.sum())
    if variant == "a":
        errors = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        loss = dice + ((chance - masks).detach().square() * errors).mean()
    else:
        loss = dice + F.binary_cross_entropy(chance, masks)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", loss.item())
