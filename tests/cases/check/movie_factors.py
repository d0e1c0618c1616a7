"""Factorize a rating matrix with hand-written gradient descent."""
import sys

import torch

variant = sys.argv[1]
torch.set_num_threads(1)
torch.manual_seed(0)
ratings = torch.randn(12, 3) @ torch.randn(3, 9)
known = torch.rand(12, 9) < 0.7
users = (0.3 * torch.randn(12, 3)).requires_grad_()
movies = (0.3 * torch.randn(9, 3)).requires_grad_()
for step in range(6):
    error = (users @ movies.T - ratings)[known]
    loss = error.square().mean()
    loss.backward()
    with torch.no_grad():
        users -= 0.2 * users.grad
        movies -= 0.2 * movies.grad
    users.grad.zero_()
    if variant == "a":
        movies.grad.zero_()
    else:
        users.grad.zero_()
print("result", loss.item())
