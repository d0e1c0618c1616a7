"""Train a classifier on adversarial examples made with one gradient step."""
import sys

import torch
import torch.nn.functional as F
from torch import nn


def perturb(images, labels):
    images = images.clone().requires_grad_()
    loss = F.cross_entropy(model(images), labels)
    if variant == "a":
        (slope,) = torch.autograd.grad(loss, images)
    else:
        loss.backward()
        slope = images.grad
    return (images + 0.1 * slope.sign()).detach()


variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(36, 16), nn.ReLU(), nn.Linear(16, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    images, labels = torch.randn(12, 6, 6), torch.randint(4, (12,))
    optimizer.zero_grad()
    adversarial = perturb(images, labels)
    loss = F.cross_entropy(model(adversarial), labels)
    loss.backward()
    optimizer.step()
print("result", loss.item())
